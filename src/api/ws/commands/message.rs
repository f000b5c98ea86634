//! Messages that cannot go out at once, resources, subscriptions, `a2a.message.ack` and `a2a.message.status`.

use super::context::CommandContext;
use crate::{
    bridge::{Body, Message},
    model::{
        AgentId, Result,
        ack::Done,
        command::{
            Command, Direct, MessageAck, MessageStatus, ResourceDeliver, TopicPublish, TopicSubscribe, TopicUnsubscribe,
        },
        json::Json,
    },
};

pub(super) fn names_a_file(command: &Command) -> bool {
    let body = match command {
        Command::Direct(it) => Body::Text { text: it.text.get(), data: it.data.as_ref().map(Json::get) },
        Command::TopicPublish(it) => Body::Text { text: it.text.get(), data: it.data.as_ref().map(Json::get) },
        Command::ResourceDeliver(it) => Body::Resource(it.resource.get()),
        _ => return false,
    };
    body.names_a_file()
}

pub(super) async fn send_direct(context: &CommandContext, direct: Direct) -> Result<()> {
    send(
        context,
        Some(&direct.from),
        Message::direct(&direct, context.info.id_json(), context.info.traceparent.as_deref())?,
    )
    .await
}

pub(super) async fn deliver_resource(context: &CommandContext, command: ResourceDeliver) -> Result<()> {
    let message = Message::resource(&command, context.info.id_json(), context.info.traceparent.as_deref())?;
    send(context, command.from.as_ref().map(AgentId::as_str), message).await
}

pub(super) async fn publish(context: &CommandContext, command: TopicPublish) -> Result<()> {
    send(
        context,
        Some(command.from.as_str()),
        Message::publication(&command, context.info.id_json(), context.info.traceparent.as_deref())?,
    )
    .await
}

async fn send(context: &CommandContext, from: Option<&str>, message: Message<'_>) -> Result<()> {
    let CommandContext { session, info, .. } = context;
    let sent = async {
        let accept = |sent| session.ack(info, sent);
        session.services().messaging.send(&context.sender(from)?, message, accept).await
    };
    match sent.await {
        Err(error) if info.id.is_none() && message.is_answered_only_on_failure() => {
            session.refuse_messages(info.command, message.to.undelivered(from), error);
            Ok(())
        }
        outcome => outcome,
    }
}

pub(super) async fn subscribe(
    context: &CommandContext,
    TopicSubscribe { target, topic }: TopicSubscribe,
) -> Result<()> {
    let presence = context.session.online("target", target.as_str())?;
    context.services().messaging.subscriptions.subscribe(context.who()?, &presence, topic).await?;
    context.ack(Done {})
}

pub(super) async fn unsubscribe(context: &CommandContext, command: TopicUnsubscribe) -> Result<()> {
    let presence = context.session.online("target", command.target.as_str())?;
    context.services().messaging.subscriptions.unsubscribe(&presence, &command.topic);
    context.ack(Done {})
}

pub(super) async fn confirm(context: &CommandContext, MessageAck { target, message_id }: MessageAck) -> Result<()> {
    context.services().messaging.mailboxes.confirm(context.who()?, &target, &message_id).await?;
    context.ack(Done {})
}

pub(super) async fn status(context: &CommandContext, MessageStatus { message_id }: MessageStatus) -> Result<()> {
    context.ack(context.services().messaging.mailboxes.outcome(context.who()?, &message_id).await?)
}
