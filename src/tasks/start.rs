//! New tasks and follow-ups: stored first, and then offered to the agent.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, Either, OptionFuture, join_all, ready},
};
use tokio::time::timeout;

use super::{Tasks, change::Change, commit::Draft, dispatcher::DispatchCommand};
use crate::{
    access::inspection::InspectionScope,
    directory::{Entry, Presence},
    model::{
        AgentKey, Code, ContextId, Error, IdempotencyKey, Result, TaskId, UserId,
        a2a::Message,
        advice::Candidate,
        audit::AuditEvent,
        catalog::Kind,
        excerpt,
        task::{Extras, Holder, Hook, Requester, TaskDetails, TaskHeader},
        user::Identity,
    },
    queue::{Amount, Counter, Job},
    store::{QueueQuery, TaskQuery},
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
    /// Whether its caller is told nothing before its outcome, and so is in no hurry to have it stored.
    pub is_blocking: bool,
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
            is_blocking: false,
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
    pub task: Arc<TaskHeader>,
    /// Whether its idempotency key had been used, so that this is the earlier task.
    pub duplicate: bool,
    /// Ends when the agent's node, if there is one, has had its chance to hand the task over.
    pub offered: BoxFuture<'static, ()>,
}

struct Stored {
    task: Arc<TaskHeader>,
    duplicate: bool,
}

enum Prepared {
    /// A follow-up, or a duplicate.
    Stored(Stored),
    New {
        draft: Arc<Draft>,
        requester: Option<Arc<Presence>>,
        /// Whether it may be handed over before it is stored.
        may_wait: bool,
    },
}

/// What became of a draft at the dispatcher that was asked to store it.
enum Created {
    No,
    Yes,
    /// It may have been handed over there, and not be stored yet.
    Soon(Holder),
}

/// A start that goes on after its batch, which so holds up no other.
pub(super) type Starting = BoxFuture<'static, Result<Started>>;

fn choose_dispatcher(agent: &Entry) -> Option<Holder> {
    let presence = agent.least_busy(rand::random()).ok()?;
    presence.expect_task();
    Some(Holder { address: presence.address, generation: presence.profile.generation })
}

impl Counter<AgentKey> for Tasks {
    async fn count(&self, agent: &AgentKey) -> Result<Amount> {
        let queues = self.store.task_queues(QueueQuery::Of(std::slice::from_ref(agent))).await?;
        Ok(Amount { items: queues.iter().map(|(_, length)| length).sum(), bytes: 0 })
    }
}

impl Tasks {
    /// Tasks for one agent reach it in the order of these calls, whenever their answers are awaited.
    pub fn start(self: &Arc<Self>, new: NewTask) -> impl Future<Output = Result<Started>> + use<> {
        let starting = self.starts.submit(new.agent.profile.key(), new, self, Self::start_all);
        async { starting.await?.await }
    }

    async fn start_all(self: Arc<Self>, agent: AgentKey, all: Vec<NewTask>) -> Result<Vec<Result<Starting>>> {
        let fits = self.room.admit(&vec![(&agent, 0); all.len()], &*self).await?;
        let drafts =
            join_all(all.into_iter().zip(fits).map(|(new, fits)| self.draft(TaskId::generate(), new, fits))).await;
        let mut storing = Vec::new();
        for prepared in drafts {
            // The dispatchers are asked in order, before anything is awaited.
            let created = prepared.as_ref().ok().and_then(|prepared| self.create_at_dispatcher(prepared));
            let may_wait = matches!(prepared, Ok(Prepared::New { may_wait: true, .. }));
            let this = self.clone();
            let stored = async move { this.store_draft(prepared?, created).await };
            storing.push(async move { if may_wait { Either::Right(stored) } else { Either::Left(stored.await) } });
        }
        let start = |stored: Either<Result<Stored>, _>| match stored {
            Either::Left(stored) => stored.map(|stored| ready(Ok(self.started(stored))).boxed()),
            Either::Right(stored) => {
                let this = self.clone();
                Ok(TryFutureExt::map_ok(stored, move |stored| this.started(stored)).boxed())
            }
        };
        Ok(join_all(storing).await.into_iter().map(start).collect())
    }

    fn started(&self, Stored { task, duplicate }: Stored) -> Started {
        Started { offered: self.offer(&task), task, duplicate }
    }

    /// Where nothing makes a task wait, the agent's own node stores it as taken, which saves a write.
    fn create_at_dispatcher(&self, prepared: &Prepared) -> Option<BoxFuture<'static, Created>> {
        let Prepared::New { draft, may_wait, .. } = prepared else { return None };
        let agent = self.directory.entry_of(&draft.task.agent)?;
        if agent.profile.agent.max_concurrent_tasks.is_some() || !self.mesh.bus_works() {
            return None;
        }
        let (holder, may_wait) = (choose_dispatcher(&agent)?, *may_wait);
        let command = if may_wait { DispatchCommand::CreateSoon } else { DispatchCommand::Create };
        let answer = timeout(DISPATCHER_WAIT, self.dispatchers.send(holder.address, command(draft.clone())));
        let created = answer.map(move |answer| match answer {
            Ok(Ok(taken)) if taken.is_empty() => Created::No,
            _ if may_wait => Created::Soon(holder),
            Ok(Ok(_)) => Created::Yes,
            _ => Created::No,
        });
        Some(created.boxed())
    }

    /// If the dispatcher stores the task after all, its id keeps it from being stored twice.
    async fn store_draft(&self, prepared: Prepared, created: Option<BoxFuture<'static, Created>>) -> Result<Stored> {
        let (draft, requester) = match prepared {
            Prepared::Stored(stored) => return Ok(stored),
            Prepared::New { draft, requester, .. } => (draft, requester),
        };
        let (id, key) = (draft.task.id.clone(), draft.task.key.clone());
        let unstored = match OptionFuture::from(created).await.unwrap_or(Created::No) {
            Created::Yes => None,
            Created::No => Some(Arc::unwrap_or_clone(draft)),
            Created::Soon(by) => {
                let Draft { task, details } = Arc::unwrap_or_clone(draft);
                let (task, share) = (Arc::new(TaskHeader { version: 0, ..task }), self.budget.share(None));
                let mut follower = self.followed.follow(task.clone(), 0, share);
                if timeout(DISPATCHER_WAIT, follower.until(|task| task.version > 0)).await.is_ok() {
                    return Ok(Stored { task: follower.task(), duplicate: false });
                }
                // As taken, so that an agent which has seen it gets it again only as a new attempt.
                let draft = Draft { task: TaskHeader { version: 1, ..TaskHeader::clone(&task) }, details };
                Some(self.log.amend(draft, [Change::Take { by, holding: false, from: None, given: None }])?)
            }
        };
        if let Some(draft) = unstored {
            if let Some(created) = self.log.create(draft).await? {
                return Ok(Stored { task: created, duplicate: false });
            }
            if let Some(Stored { task: earlier, .. }) = self.earlier(key.as_deref(), requester).await? {
                return Ok(Stored { duplicate: earlier.id != id, task: earlier });
            }
        }
        Ok(Stored { task: self.log.records.recall(&id).await?, duplicate: false })
    }

    /// Shows a task that waits to its holder, or else to the agent's least busy presence.
    pub(super) fn offer(&self, task: &Arc<TaskHeader>) -> BoxFuture<'static, ()> {
        let least_busy = || Some(choose_dispatcher(&self.directory.entry_of(&task.agent)?)?.address);
        let dispatcher = task.is_waiting().then(|| task.held_at().or_else(least_busy)).flatten();
        OptionFuture::from(
            dispatcher.map(|dispatcher| self.dispatchers.send(dispatcher, DispatchCommand::See(task.clone()))),
        )
        .map(drop)
        .boxed()
    }

    async fn draft(&self, id: TaskId, mut new: NewTask, fits: bool) -> Result<Prepared> {
        let profile = new.agent.profile.clone();
        let mut kinds = new.message.parts.iter().filter_map(|part| part.media_type.as_deref());
        if let Some(kind) = kinds.find(|kind| !profile.agent.accepts(kind)) {
            return Err(
                Code::UnsupportedContent.because(format!("no skill of this agent takes `{}`", excerpt(kind, 100)))
            );
        }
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
            return self.follow_up(&id, new, reachable).await.map(Prepared::Stored);
        }
        let key = new.key.map(|key| key.scoped(&new.caller, &profile.key()));
        let full = || Code::RecipientBusy.because(format!("agent `{}` has too many open tasks", profile.id()));
        if let Some(refusal) = reachable.err().or_else(|| (!fits).then(full)) {
            return self.earlier(key.as_deref(), new.requester).await?.map(Prepared::Stored).ok_or(refusal);
        }
        let requester =
            |from: &Arc<Presence>| Requester { agent: from.profile.key(), address: from.address, informed: false };
        let context = self.context(&profile.key(), new.context_id, &new.caller).await?;
        let span = new.traceparent.as_deref().and_then(telemetry::reserve_span);
        let task = TaskHeader {
            requester: new.requester.as_ref().map(requester),
            key,
            durable: new.durable,
            timeout_ms: new.timeout_ms,
            span_parent: new.traceparent.clone().filter(|_| span.is_some()),
            traceparent: span.or(new.traceparent),
            watchers: vec![self.mesh.me()],
            ..TaskHeader::new(id, context, profile.key(), profile.owner.clone(), new.caller)
        };
        let ask = Change::Ask { message: new.message, extras: new.extras, key: None, durable: new.durable };
        let hook = new.hook.map(|hook| Change::Hook { hook, webhook_node: self.mesh.me() });
        let details = TaskDetails { suggestions: new.suggestions, ..TaskDetails::default() };
        let draft = self.log.draft(Draft { task, details }, hook.into_iter().chain([ask])).await?;
        // Only the store can tell whether a key is free.
        let may_wait = new.is_blocking && draft.task.key.is_none() && draft.details == TaskDetails::default();
        Ok(Prepared::New { draft: Arc::new(draft), requester: new.requester, may_wait })
    }

    /// The task that took this key, which from now on reports to whoever has asked again.
    async fn earlier(&self, key: Option<&str>, requester: Option<Arc<Presence>>) -> Result<Option<Stored>> {
        let Some(key) = key else { return Ok(None) };
        let Some(task) = self.store.tasks(TaskQuery::Key(key), 1).await?.pop() else { return Ok(None) };
        let task = self.log.apply(&task.id, self.listen(&task, requester.as_deref())).await?.task;
        Ok(Some(Stored { task, duplicate: true }))
    }

    /// The change by which this node, and the task's own requester if that is who speaks, hear of it.
    fn listen(&self, task: &TaskHeader, from: Option<&Presence>) -> Change {
        match from.filter(|from| task.requester.as_ref().is_some_and(|requester| requester.agent == from.profile.key()))
        {
            Some(requester) => Change::Adopt(requester.address),
            None => Change::Watch { node: self.mesh.me(), among: self.mesh.peers() },
        }
    }

    async fn follow_up(&self, id: &TaskId, new: NewTask, reachable: Result<()>) -> Result<Stored> {
        let task = self.log.records.recall(id).await?;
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
            let (_, stored) = self.log.records.load(id).await?;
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
