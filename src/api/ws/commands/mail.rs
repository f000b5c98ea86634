//! `a2a.resource.deliver`, durable sends, `a2a.message.ack` and `a2a.message.status`.

use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::{Call, Done};
use crate::{
    access::Action,
    api::ws::session::{Session, Ticket},
    bridge::{Bundle, Post},
    directory::Presence,
    model::{
        Result, RetryKey,
        agent::Profile,
        command::{MessageAck, MessageStatus, Resource, ResourceDeliver},
        excerpt,
        frame::Frame,
        json,
        letter::MessageId,
        limits,
    },
    monitor::{ChatKind, Content, Parties},
    telemetry,
};

/// What was sent, for the chat.
pub(super) struct Sent<'a> {
    pub kind: ChatKind,
    pub from: Option<&'a Presence>,
    pub to: &'a Profile,
}

impl Sent<'_> {
    fn show(&self, session: &Session, content: impl FnOnce() -> Content) {
        telemetry::METRICS.messages.inc();
        let from = self.from.map(|from| &*from.profile);
        let parties = Parties::of(session.who().ok().map(|who| &who.user), from.into_iter().chain([self.to]));
        session.services().monitor.chat(self.kind, [from.map(Profile::id), Some(self.to.id())], parties, content);
    }
}

pub(super) async fn deliver_resource(call: &Call, command: ResourceDeliver) -> Result<()> {
    let ResourceDeliver { target, mut resource, from, durable, idempotency_key } = command;
    json::parse::<Resource>(resource.get(), "resource")?;
    let from = call.optional_speaker(from.as_ref())?;
    let who = call.through(from.as_ref())?;
    let to = call.services().directory.find(&who, Action::Call, target.as_str())?;
    call.services().access.pass_message(&who, &target, durable != Some(true), &mut resource).await?;
    let Resource { name, content, .. } = json::parse(resource.get(), "resource")?;
    let text = json::RawText::new(content.get()).map(|text| text.start(limits::STATE_TEXT_CHARS));
    let name = name.map(|name| excerpt(&name, limits::NAME_CHARS).to_owned());
    let content = Content { name, ..Content::text(text.as_deref().unwrap_or(content.get())) };
    let traced =
        call.ticket.traceparent.as_deref().filter(|parent| durable != Some(true) && telemetry::is_recorded(parent));
    let frame = json::encode(&Frame::Resource {
        target: &target,
        from: from.as_ref().map(|from| from.id()),
        from_address: from.as_ref().map(|from| from.address),
        resource: &resource,
        traceparent: call.ticket.traceparent.as_deref().filter(|_| traced.is_none()),
    });
    if durable == Some(true) {
        let sent = Sent { kind: ChatKind::Resource, from: from.as_deref(), to: &to.profile };
        return post(call, sent, frame, idempotency_key, || content).await;
    }
    // The bridge keeps the order from here on, so the next command need not wait for this one's fate.
    let (session, ticket, to) =
        (call.session.clone(), Ticket::clone(&call.ticket), to.least_busy(call.session.outbox.id)?.clone());
    let mut bundle = Bundle::new(from.as_deref(), to.address, "");
    bundle.add(&[&frame]);
    session.unsettled.fetch_add(1, Relaxed);
    let (live, address) = (&call.services().live, to.address);
    let step = traced.map(|parent| live.step(&to, Some(parent), 1));
    let settle = move |fate| {
        match fate {
            Ok(()) => {
                Sent { kind: ChatKind::Resource, from: from.as_deref(), to: &to.profile }.show(&session, || content);
                session.ack(&ticket, Done {});
            }
            Err(error) => session.refuse(&ticket, &error),
        }
        session.unsettled.fetch_sub(1, Relaxed);
    };
    live.send(address, &bundle, true, step, settle);
    Ok(())
}

pub(super) async fn post(
    call: &Call,
    sent: Sent<'_>,
    frame: String,
    key: Option<RetryKey>,
    content: impl FnOnce() -> Content,
) -> Result<()> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Accepted {
        message_id: MessageId,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        duplicate: bool,
    }
    let post =
        Post { mailbox: sent.to.key(), sender: call.who()?.user.clone(), socket: call.session.outbox.id, frame, key };
    let posted = call.services().mailboxes.post(post).await?;
    if !posted.duplicate {
        sent.show(&call.session, content);
    }
    call.ack(Accepted { message_id: posted.id, duplicate: posted.duplicate })?;
    // A command of another kind must not overtake it.
    posted.offered.await;
    Ok(())
}

pub(super) async fn confirm(call: &Call, MessageAck { target, message_id }: MessageAck) -> Result<()> {
    let mailbox = call.agent(Action::Represent, &target)?.profile.key();
    call.services().mailboxes.confirm(mailbox, message_id.letter).await?;
    call.ack(Done {})
}

pub(super) async fn status(call: &Call, MessageStatus { message_id }: MessageStatus) -> Result<()> {
    call.ack(call.services().mailboxes.fate(call.who()?, message_id).await?)
}
