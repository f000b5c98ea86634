//! `a2a.message.direct`, for the messages that cannot go out in line.

use super::{
    CommandContext, Work, decision,
    direct::{Outgoing, RouteCache, content},
    mail,
    route::{Route, To},
};
use crate::{
    access::Action,
    api::ws::session::Session,
    model::{
        AgentId, Result,
        command::Direct,
        frame::DirectFrame,
        json::{self, Json},
    },
    monitor::ChatKind,
};

/// A direct message that is durable, is for the Decision Agent, or must wait for its turn.
pub struct Deferred {
    frame: String,
    pub target: Option<AgentId>,
    pub from: Option<AgentId>,
    pub durable: bool,
    pub is_for_decision_agent: bool,
}

impl Work {
    pub fn direct(session: &Session, frame: &str) -> Result<Self> {
        let direct: Direct = json::parse(frame, "")?;
        let to = To::of(&direct)?;
        let (is_for_decision_agent, durable) = (to.is_decision_agent(), direct.durable == Some(true));
        let (from, target) = (direct.from.0.parse().ok(), to.agent(session).filter(|_| !is_for_decision_agent));
        Ok(Self::Direct(Deferred { frame: frame.to_owned(), target, from, durable, is_for_decision_agent }))
    }
}

pub(super) async fn send(context: &CommandContext, deferred: Deferred) -> Result<()> {
    let (session, direct) = (&context.session, json::parse::<Direct>(&deferred.frame, "")?);
    let (to, from) = (To::of(&direct)?, context.sender.clone().map_or_else(|| session.sender(&direct.from.0), Ok));
    if to.is_decision_agent() {
        return decision::answer_message(context, &*from?, json::parse(direct.text.get(), "text")?).await;
    }
    let (access, who) = (&context.services().access, context.through(from.as_ref().ok())?);
    let (mut text, mut data) = (json::parse::<Json>(direct.text.get(), "text")?, direct.data.map(Json::from));
    if !deferred.durable {
        let mut route = Route::new(session, &direct.from.0, to, from);
        if let Some(ends) = route.ends.as_ref().ok().filter(|ends| ends.permit.is_inspected)
            && let Err(error) =
                access.screen_message(&ends.permit, &who, ends.to.id(), &mut (&mut text, &mut data)).await
        {
            route = Route::new(session, &direct.from.0, to, Err(error));
        }
        let mut route_cache = RouteCache::default();
        let mut outgoing = Outgoing::new(session, &mut route_cache);
        outgoing.begin(route);
        outgoing.add(context.info.id.clone(), &rewritten(context, &text, data.as_ref())?);
        outgoing.flush();
        return Ok(());
    }
    let from = from?;
    let recipient = match to {
        To::Id(id) => context.services().directory.find(&who, Action::Call, id)?.profile,
        to => to.resolve(session, &who)?.profile.clone(),
    };
    access.pass_message(&who, recipient.id(), false, &mut (&mut text, &mut data)).await?;
    let message = rewritten(context, &text, data.as_ref())?;
    let frame = DirectFrame::opening(from.id().as_str(), from.address, recipient.id()) + &message.rest().concat();
    let sent = mail::Sent { kind: ChatKind::Message, from: Some(&from), to: &recipient };
    mail::post(context, sent, frame, direct.idempotency_key.clone(), || content(message.text)).await
}

/// The message, with its content as inspection has left it.
fn rewritten<'a>(context: &'a CommandContext, text: &'a Json, data: Option<&'a Json>) -> Result<DirectFrame<'a>> {
    Ok(DirectFrame {
        text: json::parse(text.get(), "text")?,
        data: data.map(Json::get),
        traceparent: context.info.traceparent.as_deref(),
    })
}
