//! What each command does, and what it must wait for.

mod agent;
mod context;
mod message;
mod processing;
mod session;
mod task;

use std::sync::Arc;

use context::CommandContext;
use futures_util::future::BoxFuture;
pub(super) use session::sign_in;

use super::{
    queues::{Kind, QueueKey, Sequencing},
    session::{CommandInfo, Session},
};
use crate::{
    bridge::Destination,
    budget::{Charge, Pool},
    model::{AgentId, TopicName, command::Command},
    telemetry::{self, Role, TraceSpan},
};

/// What a command's place in the order depends on.
struct Needs<'a> {
    kind: Kind,
    target: Option<AgentId>,
    topic: Option<&'a TopicName>,
    from: Option<&'a str>,
    /// Whoever looks at the directory expects to find the agents that it has just started.
    after_starts: bool,
    requester: Option<&'a AgentId>,
}

fn needs<'a>(session: &Session, command: &'a Command) -> Needs<'a> {
    let none = Needs { kind: Kind::Alone, target: None, topic: None, from: None, after_starts: false, requester: None };
    let to = |target: &AgentId, kind| Needs { target: Some(target.clone()), kind, ..none };
    let from = |from: &'a Option<AgentId>| from.as_ref().map(AgentId::as_str);
    let sending = |durable| if durable == Some(true) { Kind::Durable } else { Kind::Live };
    let asking = |requester| Needs { requester: Some(requester), after_starts: true, target: None, ..none };
    let subscribing = |agent, topic| Needs { topic: Some(topic), kind: Kind::Subscription, ..asking(agent) };
    match command {
        Command::Direct(it) => {
            let target = Destination::of(it).ok().and_then(|to| session.services().messaging.agent_at(to));
            Needs { after_starts: target.is_none(), target, kind: sending(it.durable), from: Some(&it.from), ..none }
        }
        Command::TopicPublish(it) => {
            Needs { topic: Some(&it.topic), kind: Kind::Live, from: Some(it.from.as_str()), ..none }
        }
        Command::TopicSubscribe(it) => subscribing(&it.target, &it.topic),
        Command::TopicUnsubscribe(it) => subscribing(&it.target, &it.topic),
        Command::AgentStart(it) => to(&it.agent.id, Kind::Start),
        Command::AgentStop(it) => to(&it.target, Kind::Alone),
        Command::AgentRemove(it) => to(&it.target, Kind::Alone),
        Command::AgentFree(it) => to(&it.target, Kind::Alone),
        Command::ResourceDeliver(it) => Needs { from: from(&it.from), ..to(&it.target, sending(it.durable)) },
        Command::MessageAck(it) => to(&it.target, Kind::Confirm),
        Command::ProcessingStart(it) => Needs {
            from: from(&it.from),
            ..to(&it.target, if it.task_id.is_some() { Kind::Alone } else { Kind::NewTask })
        },
        Command::ProcessingFinish(it) => to(&it.target, if it.task_id.is_some() { Kind::Report } else { Kind::Alone }),
        Command::ChatSend(it) => Needs { target: it.target.clone(), from: from(&it.from), after_starts: true, ..none },
        Command::TaskUpdate(it) => to(&it.target, Kind::Report),
        Command::TaskReply(it) => to(&it.target, Kind::Report),
        Command::DirectoryRequest(it) => asking(&it.requester),
        Command::DecisionAdvise(it) => asking(&it.requester),
        Command::Auth(_)
        | Command::MessageStatus(_)
        | Command::TaskCancel(_)
        | Command::TaskWatch(_)
        | Command::ChannelConnect(_) => none,
    }
}

pub(super) fn queue(session: &Arc<Session>, mut info: CommandInfo, command: Command, mut charge: Charge) {
    let Needs { mut kind, target, topic, from, after_starts, requester } = needs(session, &command);
    let services = session.services();
    if matches!(kind, Kind::Live | Kind::Durable)
        && (services.access.inspector().has_classifier() || message::names_a_file(&command))
    {
        // Messages that overlapped would leave in the order in which the classifier or the store answered.
        kind = Kind::Alone;
    }
    let starting = from.is_some_and(|from| session.queues.is_starting(from));
    let presence = from.filter(|_| !starting).and_then(|from| session.hosted(from)).filter(|from| from.is_live());
    info.subject = target.clone().or(requester.cloned()).or_else(|| from?.parse().ok());
    let key = topic.map(QueueKey::topic).or(target.as_ref().map(QueueKey::agent));
    let charged = || session.who().and_then(|who| services.charge_command(who, &command));
    if let Err(error) = telemetry::during(info.traceparent.clone(), charged) {
        return session.refuse(&info, error);
    }
    let sequencing = Sequencing { key, kind, after_starts: after_starts || starting };
    let context = CommandContext { session: session.clone(), info, from: presence };
    match command {
        // A chunk's `ack` comes long after it has taken its place, so it holds up nothing meanwhile.
        Command::TaskUpdate(chunk) if task::is_chunk(&chunk) && context.info.traceparent.is_none() => {
            charge.resize(charge.bytes().min(task::waiting_bytes(&chunk)));
            let (in_progress, is_next) =
                (session.queues.begin(charge), sequencing.key.as_ref().is_none_or(|key| !session.queues.is_busy(key)));
            if is_next {
                return task::append(context, chunk, in_progress);
            }
            let queued = session.share().charge(Pool::Commands, 0);
            session.queues.enqueue(sequencing, queued, Box::pin(async { task::append(context, chunk, in_progress) }));
        }
        command => session.queues.enqueue(sequencing, charge, run(context, command)),
    }
}

/// Whether it begins a trace, when it has no `traceparent`. Live messages are sampled as they are sent.
fn opens_trace(command: &Command) -> bool {
    match command {
        Command::ProcessingStart(_) | Command::ChatSend(_) | Command::DecisionAdvise(_) => true,
        Command::Direct(it) if Destination::of(it).is_ok_and(Destination::is_decision_agent) => true,
        Command::Direct(it) => it.durable == Some(true) && telemetry::samples_message(),
        Command::ResourceDeliver(it) => it.durable == Some(true) && telemetry::samples_message(),
        _ => false,
    }
}

/// Each handler gets a box of its own, so that a command takes only as much memory as its own handler needs.
fn run(mut context: CommandContext, command: Command) -> BoxFuture<'static, ()> {
    let CommandInfo { command: name, traceparent, .. } = &mut context.info;
    let span = TraceSpan::new(Role::Server, *name, traceparent.as_deref(), opens_trace(&command));
    let span = span.with("rpc.system.name", "a2a-router").with("rpc.method", *name);
    *traceparent = span.traceparent().map(str::to_owned);
    macro_rules! handle {
        ($handler:expr) => {
            Box::pin(async move {
                if let Err(error) = span.run($handler).await {
                    context.session.refuse(&context.info, error);
                }
            })
        };
    }
    match command {
        Command::Auth(_) => unreachable!("the frame reader answers it, before any other command"),
        Command::ChannelConnect(_) => handle!(session::connect_channel(&context)),
        Command::AgentStart(it) => handle!(agent::start(&context, it)),
        Command::AgentStop(it) => handle!(agent::stop(&context, it)),
        Command::AgentRemove(it) => handle!(agent::remove(&context, it)),
        Command::AgentFree(it) => handle!(agent::free(&context, it)),
        Command::DirectoryRequest(it) => handle!(agent::list(&context, it)),
        Command::DecisionAdvise(it) => handle!(agent::advise(&context, it)),
        Command::Direct(it) => handle!(message::send_direct(&context, it)),
        Command::ResourceDeliver(it) => handle!(message::deliver_resource(&context, it)),
        Command::TopicPublish(it) => handle!(message::publish(&context, it)),
        Command::TopicSubscribe(it) => handle!(message::subscribe(&context, it)),
        Command::TopicUnsubscribe(it) => handle!(message::unsubscribe(&context, it)),
        Command::MessageAck(it) => handle!(message::confirm(&context, it)),
        Command::MessageStatus(it) => handle!(message::status(&context, it)),
        Command::ProcessingStart(it) => handle!(processing::start(&context, it)),
        Command::ProcessingFinish(it) => handle!(processing::finish(&context, it)),
        Command::ChatSend(it) => handle!(processing::chat(&context, it)),
        Command::TaskUpdate(it) => handle!(task::update(&context, it)),
        Command::TaskReply(it) => handle!(task::reply(&context, it)),
        Command::TaskCancel(it) => handle!(task::cancel(&context, it)),
        Command::TaskWatch(it) => handle!(task::watch(&context, it)),
    }
}
