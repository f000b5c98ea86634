//! `a2a.decision.advise`, and direct messages to the Decision Agent.

use serde_json::json;

use super::{CommandContext, Done};
use crate::{
    access::Action,
    directory::Presence,
    model::{
        DECISION_ADDRESS, DECISION_AGENT, Result, advice::Advice, agent::Profile, command::DecisionAdvise,
        frame::DirectFrame, json,
    },
    monitor::{ChatKind, Content, Parties},
    socket::text_frame,
};

pub(super) async fn advise(
    context: &CommandContext,
    DecisionAdvise { requester, project, limit }: DecisionAdvise,
) -> Result<()> {
    let requester = context.agent(Action::Represent, &requester)?;
    context.ack(json!({"advice": consult(context, &requester.profile, project, limit).await?}))
}

pub(super) async fn answer_message(context: &CommandContext, from: &Presence, text: String) -> Result<()> {
    let advice = consult(context, &from.profile, text, None).await?;
    if context.info.id.is_some() {
        context.ack(Done {})?;
    }
    let (text, data) = (json::encode(&advice.summary()), json::encode(&advice));
    let message = DirectFrame {
        text: json::parse(&text, "")?,
        data: Some(&data),
        traceparent: context.info.traceparent.as_deref(),
    };
    let frame = DirectFrame::opening(DECISION_AGENT, DECISION_ADDRESS, from.id()) + &message.rest().concat();
    context.session.outbox.send_frames(text_frame(&frame));
    Ok(())
}

async fn consult(
    context: &CommandContext,
    requester: &Profile,
    project: String,
    limit: Option<usize>,
) -> Result<Advice> {
    let (services, question) = (context.services(), Content::text(&project));
    let who = context.who()?.through(Some(requester.id()));
    services.check_advice(&who)?;
    let advice = services.decision.advise(&who, project, limit).await?;
    let (decision_agent, parties) = (DECISION_AGENT.parse().ok(), Parties::of(None, [requester]));
    services
        .monitor
        .chat(ChatKind::Message, [Some(requester.id()), decision_agent.as_ref()], parties.clone(), || question);
    services.monitor.chat(ChatKind::Advice, [decision_agent.as_ref(), Some(requester.id())], parties, || {
        Content::text(&advice.summary())
    });
    Ok(advice)
}
