//! `a2a.resource.deliver`, durable sends, `a2a.message.ack` and `a2a.message.status`.

use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::{CommandContext, Done};
use crate::{
    access::Action,
    api::ws::session::{CommandInfo, Session},
    bridge::{Bundle, Post},
    directory::Presence,
    model::{
        IdempotencyKey, Result,
        agent::Profile,
        command::{MessageAck, MessageStatus, Resource, ResourceDeliver},
        excerpt,
        frame::Frame,
        json, limits,
        message::MessageId,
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

pub(super) async fn deliver_resource(context: &CommandContext, command: ResourceDeliver) -> Result<()> {
    let ResourceDeliver { target, mut resource, from, durable, idempotency_key } = command;
    json::parse::<Resource>(resource.get(), "resource")?;
    let from = context.optional_sender(from.as_ref())?;
    let who = context.through(from.as_ref())?;
    let to = context.services().directory.find(&who, Action::Call, target.as_str())?;
    context.services().access.pass_message(&who, &target, durable != Some(true), &mut resource).await?;
    let Resource { name, content, .. } = json::parse(resource.get(), "resource")?;
    let text = json::RawText::new(content.get()).map(|text| text.start(limits::STATE_TEXT_CHARS));
    let name = name.map(|name| excerpt(&name, limits::NAME_CHARS).to_owned());
    let content = Content { name, ..Content::text(text.as_deref().unwrap_or(content.get())) };
    let traced =
        context.info.traceparent.as_deref().filter(|parent| durable != Some(true) && telemetry::is_recorded(parent));
    let frame = json::encode(&Frame::Resource {
        target: &target,
        from: from.as_ref().map(|from| from.id()),
        from_address: from.as_ref().map(|from| from.address),
        resource: &resource,
        traceparent: context.info.traceparent.as_deref().filter(|_| traced.is_none()),
    });
    if durable == Some(true) {
        let sent = Sent { kind: ChatKind::Resource, from: from.as_deref(), to: &to.profile };
        return post(context, sent, frame, idempotency_key, || content).await;
    }
    // The bridge keeps the order from here on, so the next command need not wait for this one's outcome.
    let (session, info, to) =
        (context.session.clone(), CommandInfo::clone(&context.info), to.least_busy(context.session.outbox.id)?.clone());
    let mut bundle = Bundle::new(from.as_deref(), to.address, "");
    bundle.add(&[&frame]);
    session.unsettled.fetch_add(1, Relaxed);
    let (live, address) = (&context.services().live, to.address);
    let step = traced.map(|parent| live.step(&to, Some(parent), 1));
    let settle = move |outcome| {
        match outcome {
            Ok(()) => {
                Sent { kind: ChatKind::Resource, from: from.as_deref(), to: &to.profile }.show(&session, || content);
                session.ack(&info, Done {});
            }
            Err(error) => session.refuse(&info, &error),
        }
        session.unsettled.fetch_sub(1, Relaxed);
    };
    live.send(address, &bundle, true, step, settle);
    Ok(())
}

pub(super) async fn post(
    context: &CommandContext,
    sent: Sent<'_>,
    frame: String,
    key: Option<IdempotencyKey>,
    content: impl FnOnce() -> Content,
) -> Result<()> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Accepted {
        message_id: MessageId,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        duplicate: bool,
    }
    let post = Post {
        mailbox: sent.to.key(),
        sender: context.who()?.user.clone(),
        socket: context.session.outbox.id,
        frame,
        key,
    };
    let posted = context.services().mailboxes.post(post).await?;
    if !posted.duplicate {
        sent.show(&context.session, content);
    }
    context.ack(Accepted { message_id: posted.id, duplicate: posted.duplicate })?;
    // A command of another kind must not overtake it.
    posted.offered.await;
    Ok(())
}

pub(super) async fn confirm(context: &CommandContext, MessageAck { target, message_id }: MessageAck) -> Result<()> {
    let mailbox = context.agent(Action::Represent, &target)?.profile.key();
    context.services().mailboxes.confirm(mailbox, message_id.message).await?;
    context.ack(Done {})
}

pub(super) async fn status(context: &CommandContext, MessageStatus { message_id }: MessageStatus) -> Result<()> {
    context.ack(context.services().mailboxes.outcome(context.who()?, message_id).await?)
}
