//! Webhooks. One node, the task's webhook node, posts each event in order and records how far it has got. If it dies,
//! the leader takes over from there, so an event may be posted twice but is not missed.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use reqwest::Method;
use tokio::time::sleep;

use super::{
    change::Change,
    follow::{Followed, Follower},
    log::Log,
    records::PAGE,
    snapshot::{Include, Snapshot},
};
use crate::{
    access::Access,
    budget::{ANSWER_COPIES, Budget, Pool},
    mesh::Mesh,
    model::{
        Error, Result, TaskId,
        a2a::{Dialect, Operation},
        json::Json,
        task::{Event, Hook, HookProgress, TaskHeader},
    },
    outbound::{self, Outbound},
    store::TaskQuery,
    telemetry::{Role, TraceSpan, trace_id_of},
};

const POST_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// The waits double, and come to about half an hour.
const TRIES: u32 = 13;

pub(super) struct WebhookSenders {
    mesh: Arc<Mesh>,
    access: Arc<Access>,
    budget: Arc<Budget>,
    log: Arc<Log>,
    followed: Arc<Followed>,
    pub outbound: Outbound,
    /// The tasks whose webhooks are this node's to post to, with the keys of those that have something to post.
    tasks: Mutex<HashMap<TaskId, Vec<u64>>>,
}

impl WebhookSenders {
    pub fn new(
        mesh: Arc<Mesh>,
        access: Arc<Access>,
        budget: Arc<Budget>,
        log: Arc<Log>,
        followed: Arc<Followed>,
        outbound: Outbound,
    ) -> Arc<Self> {
        let webhook_senders = Arc::new(Self { mesh, access, budget, log, followed, outbound, tasks: Mutex::default() });
        let this = webhook_senders.clone();
        webhook_senders.log.records.learned.add(move |task| this.take_up(task));
        webhook_senders
    }

    /// The leader's maintenance job.
    pub async fn adopt_orphans(&self) -> Result<()> {
        let living: Vec<_> = self.mesh.peers().into_iter().chain([self.mesh.me()]).collect();
        for task in self.log.records.find(TaskQuery::WebhookNodeNotAmong(&living), PAGE).await? {
            self.log.apply(&task.id, Change::WebhookNode(self.mesh.me())).await?;
        }
        Ok(())
    }

    pub fn ids(&self) -> Vec<TaskId> {
        self.tasks.lock().keys().cloned().collect()
    }

    fn take_up(self: &Arc<Self>, task: &Arc<TaskHeader>) {
        if task.webhooks.is_none() {
            return;
        }
        let mut tasks = self.tasks.lock();
        let (is_own, posting) =
            (task.webhook_node() == Some(self.mesh.me()), tasks.entry(task.id.clone()).or_default());
        let has_news = |hook: &&HookProgress| is_own && (hook.sent < task.log.events || task.log.stream.is_some());
        for &HookProgress { key, sent } in task.owed_hooks().filter(has_news) {
            if !posting.contains(&key) {
                posting.push(key);
                let follower = self.followed.follow(task.clone(), sent, self.budget.share(Some(&task.caller)));
                tokio::spawn(self.clone().keep_posting(follower, key));
            }
        }
        if !is_own && posting.is_empty() {
            tasks.remove(&task.id);
        }
    }

    async fn keep_posting(self: Arc<Self>, mut follower: Follower, key: u64) {
        let (is_gone, id) = (self.post_news(&mut follower, key).await.is_err(), follower.task().id.clone());
        self.tasks.lock().get_mut(&id).into_iter().for_each(|posting| posting.retain(|other| *other != key));
        if is_gone {
            self.tasks.lock().remove(&id);
        } else {
            self.take_up(&follower.task());
        }
    }

    /// Returns once there is nothing to post for now.
    async fn post_news(&self, follower: &mut Follower, key: u64) -> Result<()> {
        let mut failures = 0;
        loop {
            follower.ready().await;
            let (task, before) = (follower.task(), follower.position());
            if follower.is_idle() || !self.is_own(&task, key) {
                return Ok(());
            }
            let outcome = self.post_next(follower, key).await;
            // Nothing stays in memory while it waits to try again.
            follower.release();
            if follower.position() > before {
                failures = 0;
                self.note_posted(&task.id, key, follower.position()).await?;
            }
            let Err(error) = outcome else { continue };
            failures += 1;
            if failures >= TRIES || !error.is_retryable() {
                let trace_id = trace_id_of(task.traceparent.as_deref());
                tracing::warn!(trace_id, "gave up a webhook of task {}: {error}", task.id);
                return self.note_posted(&task.id, key, u64::MAX).await;
            }
            sleep(FIRST_RETRY * 2_u32.pow(failures - 1)).await;
        }
    }

    /// Whether the hook has events to come, which this node is to post.
    fn is_own(&self, task: &TaskHeader, key: u64) -> bool {
        task.webhook_node() == Some(self.mesh.me()) && task.owed_hooks().any(|hook| hook.key == key)
    }

    async fn note_posted(&self, id: &TaskId, hook: u64, up_to: u64) -> Result<()> {
        loop {
            match self.log.apply(id, Change::Posted { hook, up_to }).await {
                Err(error) if error.is_retryable() => sleep(FIRST_RETRY).await,
                // So that its follower has heard of it, even if another write had done the same.
                applied => return applied.map(|applied| self.followed.offer(&applied.task)),
            }
        }
    }

    /// Leaves the follower after the last event that was posted.
    async fn post_next(&self, follower: &mut Follower, key: u64) -> Result<()> {
        let details = self.log.records.details(&follower.task()).await?;
        let hook = details.hooks.iter().find(|hook| hook.key == key);
        let hook = hook.ok_or_else(|| Error::unavailable("it has been deleted"))?;
        if hook.dialect != Dialect::Current {
            follower.skip_contents();
        }
        let mut posted = follower.position();
        let events = follower.next().await?;
        if events.is_empty() {
            return Err(Error::unknown_task(&follower.task().id));
        }
        for event in events {
            let task = follower.task();
            if !self.is_own(&task, key) {
                break;
            }
            self.post(&task, hook, &event).await.inspect_err(|_| follower.rewind(posted))?;
            posted = event.number;
        }
        follower.rewind(posted);
        Ok(())
    }

    async fn post(&self, task: &TaskHeader, hook: &Hook, event: &Event) -> Result<()> {
        // The right key may come with the node's next start.
        let config =
            self.access.vault.open_webhook(&task.caller, hook).map_err(|error| Error::unavailable(error.message))?;
        let mut charge = self.budget.share(Some(&task.caller)).charge(Pool::Unread, 0);
        let (kind, body) = match hook.dialect {
            Dialect::Current => ("application/a2a+json", Json::of(&event.streamed(task))),
            // 0.3 posts the whole task, so a chunk is not worth a post of its own.
            _ if event.status().is_none() => return Ok(()),
            legacy => {
                charge.grow_when_free(ANSWER_COPIES * task.log.bytes).await;
                let whole = Snapshot::open(&self.log.events, task, event.number, Include::ALL).await?.whole().await?;
                ("application/json", legacy.write_answer(Operation::Get, Json::of(&whole)))
            }
        };
        let mut request =
            self.outbound.request(Method::POST, &config.url)?.timeout(POST_TIMEOUT).header("content-type", kind);
        if let Some(token) = &config.token {
            request = request.header("x-a2a-notification-token", token);
        }
        if let Some(given) = &config.authentication
            && let Some(credentials) = &given.credentials
        {
            request = request.header("authorization", format!("{} {credentials}", given.scheme));
        }
        let step = TraceSpan::new(Role::Client, "POST webhook", task.traceparent.as_deref(), false)
            .with("http.request.method", "POST");
        let request = step.traceparent().into_iter().fold(request, |request, id| request.header("traceparent", id));
        let post = async {
            match request.body(body.get().to_owned()).send().await.map_err(outbound::failure)?.status() {
                status if status.is_success() => Ok(()),
                status => Err(Error::unavailable(format!("it answered {status}"))),
            }
        };
        step.run(post).await
    }
}
