//! `a2a.decision.advise`, and direct messages to the Decision Agent.

use serde_json::json;

use super::{Call, Done};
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

pub(super) async fn advise(call: &Call, DecisionAdvise { requester, project, limit }: DecisionAdvise) -> Result<()> {
    let requester = call.agent(Action::Represent, &requester)?;
    call.ack(json!({"advice": consult(call, &requester.profile, project, limit).await?}))
}

pub(super) async fn answer_message(call: &Call, from: &Presence, text: String) -> Result<()> {
    let advice = consult(call, &from.profile, text, None).await?;
    if call.ticket.id.is_some() {
        call.ack(Done {})?;
    }
    let (text, data) = (json::encode(&advice.summary()), json::encode(&advice));
    let message = DirectFrame {
        text: json::parse(&text, "")?,
        data: Some(&data),
        traceparent: call.ticket.traceparent.as_deref(),
    };
    let frame = DirectFrame::opening(DECISION_AGENT, DECISION_ADDRESS, from.id()) + &message.rest().concat();
    call.session.outbox.send_frames(text_frame(&frame));
    Ok(())
}

async fn consult(call: &Call, requester: &Profile, project: String, limit: Option<usize>) -> Result<Advice> {
    let (services, question) = (call.services(), Content::text(&project));
    let who = call.who()?.through(Some(requester.id()));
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
