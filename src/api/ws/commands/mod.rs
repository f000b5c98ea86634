//! What each command does, and what it must wait for.

mod agent;
mod decision;
mod deferred;
mod direct;
mod mail;
mod processing;
mod route;
mod session;
mod task;

use std::sync::Arc;

pub(super) use direct::{Outgoing, RouteCache};
pub(super) use session::sign_in;

use super::{
    queues::{Kind, Sequencing},
    session::{CommandInfo, Session},
};
use crate::{
    access::Action,
    directory::{Entry, Presence},
    model::{AgentId, Result, audit::AuditEvent, catalog, command::Command, user::Identity},
    services::Services,
    telemetry::{self, Role, TraceSpan},
};

#[expect(clippy::large_enum_variant, reason = "it lives only until it is boxed with its handler")]
pub(super) enum Work {
    Command(Command),
    /// A direct message that could not go out in line.
    Direct(deferred::Deferred),
}

/// One command on its way through a handler. A handler that succeeds has sent its own `ack`.
struct CommandContext {
    session: Arc<Session>,
    info: CommandInfo,
    /// The `from` agent as it was when the command arrived, so that a later `agent.stop` does not undo the command.
    sender: Option<Arc<Presence>>,
}

/// The fields of an `ack` that has none.
#[derive(serde::Serialize)]
struct Done {}

impl CommandContext {
    fn services(&self) -> &Services {
        self.session.services()
    }

    fn who(&self) -> Result<&Identity> {
        self.session.who()
    }

    fn agent(&self, action: Action, id: &AgentId) -> Result<Entry> {
        self.services().directory.find(self.who()?, action, id.as_str())
    }

    fn sender(&self, from: &AgentId) -> Result<Arc<Presence>> {
        self.sender.clone().map_or_else(|| self.session.sender(from.as_str()), Ok)
    }

    fn optional_sender(&self, from: Option<&AgentId>) -> Result<Option<Arc<Presence>>> {
        from.map(|from| self.sender(from)).transpose()
    }

    /// The user, acting through its agent `from` if there is one.
    fn through(&self, from: Option<&Arc<Presence>>) -> Result<Identity> {
        Ok(self.who()?.through(from.map(|from| from.id())))
    }

    fn audit(&self, agent: &AgentId) -> Result<()> {
        self.services()
            .access
            .audit
            .record(AuditEvent::new(self.info.command).by(self.who()?).on(catalog::Kind::Agent, agent.as_str()));
        Ok(())
    }

    fn ack(&self, fields: impl serde::Serialize) -> Result<()> {
        self.session.ack(&self.info, fields);
        Ok(())
    }
}

/// A command's target, its kind, and its `from`.
fn needs(work: &Work) -> (Option<&AgentId>, Kind, Option<&AgentId>) {
    let sending = |durable| if durable == Some(true) { Kind::Durable } else { Kind::Live };
    let command = match work {
        Work::Direct(direct) => return (direct.target.as_ref(), sending(Some(direct.durable)), direct.from.as_ref()),
        Work::Command(command) => command,
    };
    match command {
        Command::AgentStart(it) => (Some(&it.agent.id), Kind::Start, None),
        Command::AgentStop(it) => (Some(&it.target), Kind::Alone, None),
        Command::AgentRemove(it) => (Some(&it.target), Kind::Alone, None),
        Command::AgentFree(it) => (Some(&it.target), Kind::Alone, None),
        Command::ResourceDeliver(it) => (Some(&it.target), sending(it.durable), it.from.as_ref()),
        Command::MessageAck(it) => (Some(&it.target), Kind::Confirm, None),
        Command::ProcessingStart(it) => {
            (Some(&it.target), if it.task_id.is_some() { Kind::Alone } else { Kind::NewTask }, it.from.as_ref())
        }
        Command::ProcessingFinish(it) => {
            (Some(&it.target), if it.task_id.is_some() { Kind::Report } else { Kind::Alone }, None)
        }
        Command::ChatSend(it) => (it.target.as_ref(), Kind::Alone, it.from.as_ref()),
        Command::TaskUpdate(it) => (Some(&it.target), Kind::Report, None),
        Command::TaskReply(it) => (Some(&it.target), Kind::Report, None),
        Command::Auth(_)
        | Command::DirectoryRequest(_)
        | Command::DecisionAdvise(_)
        | Command::MessageStatus(_)
        | Command::TaskCancel(_)
        | Command::TaskWatch(_)
        | Command::ChannelConnect(_) => (None, Kind::Alone, None),
    }
}

/// Whether it counts against the quota of calls. Answers, confirmations and re-registrations do not, so that a user at
/// its limit can still finish what it has begun. Live messages have a quota of their own.
fn is_charged(session: &Session, work: &Work) -> bool {
    match work {
        Work::Direct(direct) => direct.durable || direct.is_for_decision_agent,
        Work::Command(Command::ResourceDeliver(it)) => it.durable == Some(true),
        Work::Command(Command::AgentStart(it)) => {
            let known = session.services().directory.entry(it.agent.id.as_str());
            known.zip(session.who().ok()).is_none_or(|(known, who)| known.profile.owner != who.user)
        }
        Work::Command(command) => !matches!(
            command,
            Command::ProcessingFinish(_)
                | Command::TaskUpdate(_)
                | Command::TaskReply(_)
                | Command::MessageAck(_)
                | Command::AgentFree(_)
        ),
    }
}

pub(super) fn queue(session: &Arc<Session>, mut info: CommandInfo, work: Work, bytes: usize) {
    let ((target, mut kind, from), access) = (needs(&work), &session.services().access);
    if matches!(kind, Kind::Live | Kind::Durable) && access.inspector().has_classifier() {
        // Messages that overlapped would leave in the order of their verdicts.
        kind = Kind::Alone;
    }
    let requester = match &work {
        Work::Command(Command::DirectoryRequest(it)) => Some(&it.requester),
        Work::Command(Command::DecisionAdvise(it)) => Some(&it.requester),
        _ => None,
    };
    // Whoever looks at the directory expects to find the agents that it has just started.
    let looks = requester.is_some()
        || matches!(work, Work::Command(Command::ChatSend(_)))
        || (target.is_none() && from.is_some());
    let starting = from.is_some_and(|from| session.queues.is_starting(from.as_str()));
    let sender = from.filter(|_| !starting).and_then(|from| session.sender(from.as_str()).ok());
    info.subject = target.or(requester).or(from).cloned();
    let turn = Sequencing { target: target.cloned(), kind, after_starts: looks || starting, bytes };
    let charge = || session.who().and_then(|who| access.charge_call(who));
    if let Some(Err(error)) = is_charged(session, &work).then(|| telemetry::during(info.traceparent.clone(), charge)) {
        return session.refuse(&info, &error);
    }
    let context = CommandContext { session: session.clone(), info, sender };
    session.queues.enqueue(turn, run(context, work));
}

/// Whether it begins a trace, when it has no `traceparent`. A live direct message is drawn with its run.
fn opens_trace(work: &Work) -> bool {
    match work {
        Work::Command(Command::ProcessingStart(_) | Command::ChatSend(_) | Command::DecisionAdvise(_)) => true,
        Work::Command(Command::ResourceDeliver(_)) => telemetry::samples_message(),
        Work::Direct(direct) => direct.is_for_decision_agent || (direct.durable && telemetry::samples_message()),
        Work::Command(_) => false,
    }
}

/// Each handler gets a box of its own, so that a command takes only as much memory as its own handler needs.
fn run(mut context: CommandContext, work: Work) -> futures_util::future::BoxFuture<'static, ()> {
    let step =
        TraceSpan::new(Role::Server, context.info.command, context.info.traceparent.as_deref(), opens_trace(&work));
    let step = step.with("rpc.system.name", "a2a-router").with("rpc.method", context.info.command);
    context.info.traceparent = step.traceparent().map(str::to_owned);
    macro_rules! handle {
        ($handler:expr) => {
            Box::pin(async move {
                if let Err(error) = step.run($handler).await {
                    context.session.refuse(&context.info, &error);
                }
            })
        };
    }
    let command = match work {
        Work::Direct(deferred) => return handle!(deferred::send(&context, deferred)),
        Work::Command(command) => command,
    };
    match command {
        Command::Auth(_) => unreachable!("the intake answers it, before any other command"),
        Command::ChannelConnect(_) => handle!(session::connect_channel(&context)),
        Command::AgentStart(it) => handle!(agent::start(&context, it)),
        Command::AgentStop(it) => handle!(agent::stop(&context, it)),
        Command::AgentRemove(it) => handle!(agent::remove(&context, it)),
        Command::AgentFree(it) => handle!(agent::free(&context, it)),
        Command::DirectoryRequest(it) => handle!(agent::list(&context, it)),
        Command::ResourceDeliver(it) => handle!(mail::deliver_resource(&context, it)),
        Command::MessageAck(it) => handle!(mail::confirm(&context, it)),
        Command::MessageStatus(it) => handle!(mail::status(&context, it)),
        Command::DecisionAdvise(it) => handle!(decision::advise(&context, it)),
        Command::ProcessingStart(it) => handle!(processing::start(&context, it)),
        Command::ProcessingFinish(it) => handle!(processing::finish(&context, it)),
        Command::ChatSend(it) => handle!(processing::chat(&context, it)),
        Command::TaskUpdate(it) => handle!(task::update(&context, it)),
        Command::TaskReply(it) => handle!(task::reply(&context, it)),
        Command::TaskCancel(it) => handle!(task::cancel(&context, it)),
        Command::TaskWatch(it) => handle!(task::watch(&context, it)),
    }
}
