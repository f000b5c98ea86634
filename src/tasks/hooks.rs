//! Webhooks. One node, the task's webhook node, posts each event in order and records how far it has got. If it dies,
//! the leader takes over from there, so an event may be posted twice but is not missed.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use parking_lot::Mutex;
use reqwest::Method;
use tokio::time::sleep;

use super::{
    change::Change,
    follow::{Followed, Follower},
    log::Log,
};
use crate::{
    mesh::Mesh,
    model::{
        Error, Result, TaskId,
        a2a::{Dialect, Operation},
        json::Json,
        task::{Event, Hook, TaskRecord},
    },
    outbound::{self, Outbound},
    store::{Store, TaskQuery},
    telemetry::{Role, TraceSpan, trace_id_of},
};

const POST_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// The waits double, and come to about half an hour.
const TRIES: u32 = 13;

pub(super) struct WebhookSenders {
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    log: Arc<Log>,
    followed: Arc<Followed>,
    pub outbound: Outbound,
    running: Mutex<HashSet<(TaskId, String)>>,
}

impl WebhookSenders {
    pub fn new(
        mesh: Arc<Mesh>,
        store: Arc<dyn Store>,
        log: Arc<Log>,
        followed: Arc<Followed>,
        outbound: Outbound,
    ) -> Arc<Self> {
        let webhook_senders = Arc::new(Self { mesh, store, log, followed, outbound, running: Mutex::default() });
        let this = webhook_senders.clone();
        webhook_senders.log.learned.add(move |task| this.take_up(task));
        webhook_senders
    }

    /// The leader's maintenance job.
    pub async fn adopt_orphans(&self) -> Result<()> {
        let living: Vec<_> = self.mesh.peers().into_iter().chain([self.mesh.me()]).collect();
        for task in self.store.tasks(TaskQuery::WebhookNodeNotAmong(&living)).await? {
            self.log.apply(&task.id, Change::WebhookNode(self.mesh.me())).await?;
        }
        Ok(())
    }

    fn take_up(self: &Arc<Self>, task: &Arc<TaskRecord>) {
        for hook in task.hooks.iter().filter(|hook| task.webhook_node == Some(self.mesh.me()) && task.owes(hook)) {
            let key = (task.id.clone(), hook.config.id.clone());
            if self.running.lock().insert(key.clone()) {
                let (this, task, sent) = (self.clone(), task.clone(), hook.sent);
                tokio::spawn(async move {
                    this.carry(task, &key.1, sent).await;
                    this.running.lock().remove(&key);
                });
            }
        }
    }

    async fn carry(&self, task: Arc<TaskRecord>, id: &str, sent: u64) {
        let mut follower = self.followed.follow(task, sent);
        while let Ok(events) = follower.next().await
            && let Some(last) = events.last()
        {
            let up_to = match self.post_all(&follower, id, &events).await {
                Ok(true) => last.number,
                Ok(false) => return,
                Err(error) => {
                    let task = follower.task();
                    tracing::warn!(
                        trace_id = trace_id_of(task.traceparent.as_deref()),
                        "gave up a webhook of task {}: {error}",
                        task.id
                    );
                    u64::MAX
                }
            };
            let posted = Change::Posted { hook: id.to_owned(), up_to };
            while self.log.apply(&follower.task().id, posted.clone()).await.is_err_and(|error| error.is_retryable()) {
                sleep(FIRST_RETRY).await;
            }
            if up_to == u64::MAX {
                return;
            }
        }
    }

    /// Returns false if the hook has been deleted, or has another webhook node.
    async fn post_all(&self, follower: &Follower, id: &str, events: &[Event]) -> Result<bool> {
        for event in events {
            for tries in 1.. {
                let task = follower.task();
                let hook = task.hooks.iter().find(|hook| hook.config.id == id);
                let Some(hook) = hook.filter(|_| task.webhook_node == Some(self.mesh.me())) else { return Ok(false) };
                match self.post(&task, hook, event).await {
                    Err(error) if tries < TRIES && error.is_retryable() => {
                        sleep(FIRST_RETRY * 2_u32.pow(tries - 1)).await
                    }
                    Err(error) => return Err(error),
                    Ok(()) => break,
                }
            }
        }
        Ok(true)
    }

    async fn post(&self, task: &TaskRecord, Hook { config, dialect, .. }: &Hook, event: &Event) -> Result<()> {
        let (kind, body) = match dialect {
            Dialect::Current => ("application/a2a+json", Json::of(&event.streamed(task))),
            // 0.3 posts the whole task, so a chunk is not worth a post of its own.
            _ if event.status().is_none() => return Ok(()),
            legacy => (
                "application/json",
                legacy.write_answer(Operation::Get, Json::of(&self.log.snapshot(task, event.number).await?)),
            ),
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
