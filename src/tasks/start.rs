//! New tasks and follow-ups: stored first, and then offered to the agent.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, OptionFuture, join_all},
};

use super::{Tasks, change::Change, dispatcher::DispatchCommand};
use crate::{
    access::inspection::InspectionScope,
    directory::{Entry, Presence},
    model::{
        Address, AgentKey, Code, ContextId, Error, IdempotencyKey, Result, TaskId, UserId,
        a2a::Message,
        advice::Candidate,
        audit::AuditEvent,
        catalog::Kind,
        task::{Extras, Hook, Requester, TaskRecord},
        user::Identity,
    },
    queue::{Amount, Counter, Job},
    store::TaskQuery,
    telemetry,
};

/// After this, the node that was asked stores the task itself.
const DISPATCHER_WAIT: Duration = Duration::from_secs(1);

pub struct NewTask {
    pub agent: Entry,
    pub caller: UserId,
    pub requester: Option<Arc<Presence>>,
    pub message: Message,
    pub extras: Extras,
    pub hook: Option<Hook>,
    pub context_id: Option<ContextId>,
    /// Makes this a follow-up.
    pub task_id: Option<TaskId>,
    pub key: Option<IdempotencyKey>,
    /// Whether to wait for an agent that is offline.
    pub durable: bool,
    pub timeout_ms: Option<u64>,
    pub traceparent: Option<String>,
    pub suggestions: Option<Vec<Candidate>>,
}

impl NewTask {
    pub fn new(agent: Entry, caller: UserId, message: Message) -> Self {
        let (requester, context_id, task_id, key, durable, timeout_ms, traceparent, suggestions) = Default::default();
        Self {
            agent,
            caller,
            message,
            extras: Extras::default(),
            hook: None,
            requester,
            context_id,
            task_id,
            key,
            durable,
            timeout_ms,
            traceparent,
            suggestions,
        }
    }
}

impl Job for NewTask {
    fn size(&self) -> usize {
        self.message.size()
    }
}

pub struct Started {
    /// This node hears of each change to it.
    pub task: Arc<TaskRecord>,
    /// Whether its idempotency key had been used, so that this is the earlier task.
    pub duplicate: bool,
    /// Ends when the agent's node, if there is one, has had its chance to hand the task over.
    pub offered: BoxFuture<'static, ()>,
}

struct Stored {
    task: Arc<TaskRecord>,
    duplicate: bool,
}

enum Draft {
    /// A follow-up, or a duplicate.
    Stored(Stored),
    New {
        task: Arc<TaskRecord>,
        requester: Option<Arc<Presence>>,
    },
}

fn choose_dispatcher(agent: &Entry) -> Option<Address> {
    agent.least_busy(rand::random()).ok().inspect(|presence| presence.expect_task()).map(|presence| presence.address)
}

impl Counter<AgentKey> for Tasks {
    async fn count(&self, agent: &AgentKey) -> Result<Amount> {
        Ok(Amount { items: self.store.count_open_tasks(agent).await?, bytes: 0 })
    }
}

impl Tasks {
    /// Tasks for one agent reach it in the order of these calls, whenever their answers are awaited.
    pub fn start(self: &Arc<Self>, new: NewTask) -> impl Future<Output = Result<Started>> + use<> {
        self.starts.submit(new.agent.profile.key(), new, self, Self::start_all)
    }

    async fn start_all(self: Arc<Self>, agent: AgentKey, all: Vec<NewTask>) -> Result<Vec<Result<Started>>> {
        let fits = self.room.admit(&vec![(&agent, 0); all.len()], &*self).await?;
        let drafts =
            join_all(all.into_iter().zip(fits).map(|(new, fits)| self.draft(TaskId::generate(), new, fits))).await;
        let mut storing = Vec::new();
        for draft in drafts {
            // The dispatchers are asked in order, before anything is awaited.
            let at_dispatcher =
                if let Ok(Draft::New { task, .. }) = &draft { self.create_at_dispatcher(task) } else { None };
            storing.push(async { self.store_draft(draft?, at_dispatcher).await });
        }
        let started = |Stored { task, duplicate }| Started { offered: self.offer(&task), task, duplicate };
        Ok(join_all(storing).await.into_iter().map(|stored| stored.map(started)).collect())
    }

    /// Where nothing makes a task wait, the agent's own node stores it as taken, which saves a write.
    fn create_at_dispatcher(&self, task: &Arc<TaskRecord>) -> Option<BoxFuture<'static, bool>> {
        let agent =
            self.directory.entry_of(&task.agent).filter(|agent| agent.profile.agent.max_concurrent_tasks.is_none())?;
        let dispatcher = choose_dispatcher(&agent).filter(|_| self.mesh.bus_works())?;
        let answer = tokio::time::timeout(
            DISPATCHER_WAIT,
            self.dispatchers.send(dispatcher, DispatchCommand::Create(task.clone())),
        );
        Some(answer.map(|answer| matches!(answer, Ok(Ok(created)) if !created.is_empty())).boxed())
    }

    /// If the dispatcher stores the task after all, its id keeps it from being stored twice.
    async fn store_draft(&self, draft: Draft, at_dispatcher: Option<BoxFuture<'static, bool>>) -> Result<Stored> {
        let (task, requester) = match draft {
            Draft::Stored(stored) => return Ok(stored),
            Draft::New { task, requester } => (task, requester),
        };
        if OptionFuture::from(at_dispatcher).await != Some(true) {
            if let Some(created) = self.log.create(task.clone()).await? {
                return Ok(Stored { task: created, duplicate: false });
            }
            if let Some(Stored { task: earlier, .. }) = self.earlier(task.key.as_deref(), requester).await? {
                return Ok(Stored { duplicate: earlier.id != task.id, task: earlier });
            }
        }
        Ok(Stored { task: self.log.recall(&task.id).await?, duplicate: false })
    }

    /// Shows a task that waits to its holder, or else to the agent's least busy presence.
    pub(super) fn offer(&self, task: &Arc<TaskRecord>) -> BoxFuture<'static, ()> {
        let least_busy = || choose_dispatcher(&self.directory.entry_of(&task.agent)?);
        let dispatcher =
            task.is_waiting().then(|| task.holder.map(|holder| holder.address).or_else(least_busy)).flatten();
        OptionFuture::from(
            dispatcher.map(|dispatcher| self.dispatchers.send(dispatcher, DispatchCommand::See(task.clone()))),
        )
        .map(drop)
        .boxed()
    }

    async fn draft(&self, id: TaskId, mut new: NewTask, fits: bool) -> Result<Draft> {
        let profile = new.agent.profile.clone();
        let audit_event = || AuditEvent {
            user: Some(new.caller.to_string()),
            agent: new.requester.as_ref().map(|from| from.id().clone()),
            task_id: Some(new.task_id.clone().unwrap_or_else(|| id.clone())),
            trace_id: telemetry::trace_id_of(new.traceparent.as_deref()),
            ..AuditEvent::new("inspect.request").on(Kind::Agent, profile.id().as_str())
        };
        let scope = InspectionScope { request_to: Some(profile.id()), ..InspectionScope::default() };
        if self.access.inspect(scope, &mut (&mut new.message, &mut new.extras.metadata), audit_event).await? {
            // Their reasons quote the text as it was.
            new.suggestions.iter_mut().for_each(Vec::clear);
        }
        let reachable = if new.durable { Ok(()) } else { new.agent.least_busy(0).map(drop) };
        if let Some(id) = new.task_id.clone() {
            return self.follow_up(&id, new, reachable).await.map(Draft::Stored);
        }
        let key = new.key.map(|key| key.scoped(&new.caller, &profile.key()));
        let full = || Code::RecipientBusy.because(format!("agent `{}` has too many open tasks", profile.id()));
        if let Some(refusal) = reachable.err().or_else(|| (!fits).then(full)) {
            return self.earlier(key.as_deref(), new.requester).await?.map(Draft::Stored).ok_or(refusal);
        }
        let requester =
            |from: &Arc<Presence>| Requester { agent: from.profile.key(), address: from.address, informed: false };
        let context = self.context(&profile.key(), new.context_id, &new.caller).await?;
        let span = new.traceparent.as_deref().and_then(telemetry::reserve_span);
        let task = TaskRecord {
            requester: new.requester.as_ref().map(requester),
            key,
            durable: new.durable,
            timeout_ms: new.timeout_ms,
            span_parent: new.traceparent.clone().filter(|_| span.is_some()),
            traceparent: span.or(new.traceparent),
            suggestions: new.suggestions,
            watchers: vec![self.mesh.me()],
            ..TaskRecord::new(id, context, profile.key(), profile.owner.clone(), new.caller)
        };
        let ask = Change::Ask { message: new.message, extras: new.extras, key: None, durable: new.durable };
        let hook = new.hook.map(|hook| Change::Hook { hook, webhook_node: self.mesh.me() });
        Ok(Draft::New { task: self.log.draft(task, hook.into_iter().chain([ask]))?, requester: new.requester })
    }

    /// The task that took this key, which from now on reports to whoever has asked again.
    async fn earlier(&self, key: Option<&str>, requester: Option<Arc<Presence>>) -> Result<Option<Stored>> {
        let Some(key) = key else { return Ok(None) };
        let Some(task) = self.store.tasks(TaskQuery::Key(key)).await?.pop() else { return Ok(None) };
        let task = self.log.apply(&task.id, self.listen(&task, requester.as_deref())).await?.task;
        Ok(Some(Stored { task, duplicate: true }))
    }

    /// The change by which this node, and the task's own requester if that is who speaks, hear of it.
    fn listen(&self, task: &TaskRecord, from: Option<&Presence>) -> Change {
        match from.filter(|from| task.requester.as_ref().is_some_and(|requester| requester.agent == from.profile.key()))
        {
            Some(requester) => Change::Adopt(requester.address),
            None => Change::Watch { node: self.mesh.me(), among: self.mesh.peers() },
        }
    }

    async fn follow_up(&self, id: &TaskId, new: NewTask, reachable: Result<()>) -> Result<Stored> {
        let task = self.log.recall(id).await?;
        if task.caller != new.caller {
            return Err(self.access.deny_task(&Identity::of(new.caller), &task));
        } else if task.agent != new.agent.profile.key() {
            return Err(Error::unknown_task(id));
        }
        if new.context_id.is_some_and(|context| context != task.context_id) {
            return Err(Error::field("contextId", "is not the context of that task"));
        }
        let key = new.key.map(|key| key.scoped(&new.caller, &task.agent));
        if let Err(offline) = reachable {
            let stored = self.log.load(id).await?;
            key.as_ref().filter(|key| stored.follow_up_keys.contains(key)).ok_or(offline)?;
        }
        let ask = Change::Ask { message: new.message, extras: new.extras, key, durable: new.durable };
        if let Some(hook) = new.hook {
            self.log.apply(id, Change::Hook { hook, webhook_node: self.mesh.me() }).await?;
        }
        let listening = self.log.apply(id, self.listen(&task, new.requester.as_deref()));
        let (_, asked) = tokio::try_join!(listening, self.log.apply(id, ask))?;
        Ok(Stored { task: asked.task, duplicate: !asked.effect.changed })
    }

    async fn context(&self, agent: &AgentKey, given: Option<ContextId>, user: &UserId) -> Result<ContextId> {
        let Some(context) = given else { return Ok(ContextId::generate(user)) };
        let is_own = match context.made_for(user) {
            Some(is_own) => is_own,
            None => self.store.claim_context(agent, &context, user).await? == *user,
        };
        let audit_event =
            || AuditEvent::new("task.start").by(&Identity::of(user.clone())).on(Kind::Agent, agent.id.as_str());
        if is_own {
            Ok(context)
        } else {
            Err(self.access.deny(audit_event(), Code::Forbidden.because("that `contextId` belongs to another user")))
        }
    }
}
