//! Keeps a node connected and subscribed.
//!
//! The client library cannot tell when a subscription has died, or a server has turned read-only. So the node
//! publishes a probe to itself, and starts afresh whenever that or any command fails.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use parking_lot::RwLock;
use redis::{PushInfo, PushKind, RedisResult, Value, aio::ConnectionLike};
use tokio::{sync::Notify, time::timeout};

use super::{
    COMMAND_TIMEOUT,
    publisher::Publisher,
    target::{Connection, Target},
    timed_out,
};
use crate::{cluster::Inbox, queue::every};

const PROBE: Duration = Duration::from_millis(200);
/// Counted in probes that have not come back.
const DISCONNECTED_AFTER: u32 = 5;
const RECONNECT_AFTER: u32 = 10;
const PROBES_PER_SENTINEL_CHECK: u32 = 5;

pub struct Supervisor {
    pub target: Target,
    channel: String,
    pub connections: RwLock<Option<Connections>>,
    /// From when it gives up its connections until it has new ones. The old ones may still bring probes back.
    is_reconnecting: AtomicBool,
    unanswered: AtomicU32,
    answered: Notify,
    /// Notified by a command that failed.
    pub failure: Notify,
}

pub struct Connections {
    /// Subscribes, and publishes where there is no `publisher`.
    bus: Connection,
    publisher: Option<Arc<Publisher>>,
    /// Everything else, since large replies would count against the limit on a subscriber's buffer.
    pub commands: Connection,
}

impl Supervisor {
    pub fn new(target: Target, channel: String) -> Arc<Self> {
        let unanswered = AtomicU32::new(DISCONNECTED_AFTER);
        Arc::new(Self {
            target,
            channel,
            connections: RwLock::default(),
            is_reconnecting: false.into(),
            unanswered,
            answered: Notify::new(),
            failure: Notify::new(),
        })
    }

    pub fn is_connected(&self) -> bool {
        !self.is_reconnecting.load(Ordering::Relaxed) && self.unanswered.load(Ordering::Relaxed) < DISCONNECTED_AFTER
    }

    pub async fn round_trip(&self) -> bool {
        let answered = self.answered.notified();
        self.publish(&self.channel, &[]).await;
        timeout(COMMAND_TIMEOUT, answered).await.is_ok() && self.is_connected()
    }

    /// Fails if the first connection does. Later failures are retried for ever.
    pub async fn start(self: Arc<Self>, inbox: Inbox) -> RedisResult<()> {
        let mut located = self.connect(&inbox).await?;
        crate::background::spawn("Redis connection", async move {
            loop {
                let cause = tokio::select! {
                    cause = self.probe(&located) => cause,
                    () = self.failure.notified() => "a command failed",
                };
                self.is_reconnecting.store(true, Ordering::Relaxed);
                tracing::warn!("lost Redis ({cause}); reconnecting");
                located = loop {
                    tokio::time::sleep(PROBE.mul_f64(rand::random_range(0.5..1.))).await;
                    match self.connect(&inbox).await {
                        Ok(located) => break located,
                        Err(error) => tracing::debug!("cannot reach Redis: {error}"),
                    }
                };
                tracing::info!("Redis is back");
            }
        });
        Ok(())
    }

    async fn connect(self: &Arc<Self>, inbox: &Inbox) -> RedisResult<Option<(String, u16)>> {
        let located = self.target.locate().await?;
        let (supervisor, inbox) = (Arc::downgrade(self), inbox.clone());
        let on_push = move |mut push: PushInfo| match (push.kind, push.data.pop(), supervisor.upgrade()) {
            (PushKind::Message | PushKind::SMessage, Some(Value::BulkString(batch)), Some(supervisor)) => {
                if batch.is_empty() {
                    supervisor.unanswered.store(0, Ordering::Relaxed);
                    supervisor.answered.notify_waiters();
                } else {
                    inbox(batch.into());
                }
            }
            (PushKind::Disconnection | PushKind::SUnsubscribe, _, Some(supervisor)) => {
                supervisor.failure.notify_waiters()
            }
            _ => {}
        };
        let mut bus = self.target.connect(&located, on_push).await?;
        let mut commands = self.target.connect(&located, drop).await?;
        let publisher = async {
            if let Connection::Server(server) = &mut commands {
                // A read-only replica passes messages on, but could not hold this node's addresses.
                redis::Cmd::pset_ex(&self.channel, "", 1).exec_async(server).await?;
            }
            self.target.connect_publisher(&located).await
        };
        let publisher = timeout(COMMAND_TIMEOUT, publisher).await.map_err(timed_out)??.map(Arc::new);
        // In a Redis Cluster this node can go on publishing while the shard of its own inbox is away.
        *self.connections.write() = Some(Connections { bus: bus.clone(), publisher, commands });
        let subscribe = async {
            match &mut bus {
                Connection::Server(bus) => bus.subscribe(&self.channel).await?,
                Connection::Cluster(bus) => bus.ssubscribe(&self.channel).await?,
            }
            self.publish_command(&self.channel, &[]).exec_async(&mut bus).await
        };
        timeout(COMMAND_TIMEOUT, subscribe).await.map_err(timed_out)??;
        self.unanswered.store(0, Ordering::Relaxed);
        self.is_reconnecting.store(false, Ordering::Relaxed);
        Ok(located)
    }

    /// Runs until the connection is of no more use, and says why.
    async fn probe(&self, located: &Option<(String, u16)>) -> &'static str {
        let mut ticker = every(PROBE);
        for round in 1_u32.. {
            ticker.tick().await;
            if self.unanswered.fetch_add(1, Ordering::Relaxed) >= RECONNECT_AFTER {
                break;
            }
            _ = timeout(PROBE, self.publish(&self.channel, &[])).await;
            if round % PROBES_PER_SENTINEL_CHECK == 0 && self.target.locate().await.is_ok_and(|now| now != *located) {
                return "Sentinel has chosen another primary";
            }
        }
        "the node no longer hears itself"
    }

    /// The mesh has confirmations of its own, so the reply matters only in a Redis Cluster, where it may say that
    /// the channel has moved.
    pub async fn publish(&self, channel: &str, batch: &[u8]) {
        let publisher = self.connections.read().as_ref().and_then(|connections| connections.publisher.clone());
        if let Some(publisher) = publisher {
            if let Ok(Err(_)) = timeout(COMMAND_TIMEOUT, publisher.publish(channel, batch)).await {
                self.failure.notify_waiters();
            }
            return;
        }
        let Some(mut bus) = self.connections.read().as_ref().map(|connections| connections.bus.clone()) else { return };
        let mut command = self.publish_command(channel, batch);
        command.set_no_response(matches!(bus, Connection::Server(_)));
        _ = timeout(COMMAND_TIMEOUT, bus.req_packed_command(&command)).await;
    }

    fn publish_command(&self, channel: &str, batch: &[u8]) -> redis::Cmd {
        let mut command = redis::Cmd::with_capacity(3, batch.len() + channel.len() + 8);
        command
            .arg(if matches!(self.target, Target::Cluster(_)) { "SPUBLISH" } else { "PUBLISH" })
            .arg(channel)
            .arg(batch);
        command
    }
}
