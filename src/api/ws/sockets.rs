//! All of a node's sockets: how many it takes, and how it lets them go.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::session::Session;
use crate::{
    api::ApiSettings,
    model::{Error, Result, frame::Frame},
    sink::Sink,
    socket::Close,
    telemetry::METRICS,
};

/// A drain takes this long for each socket, up to its whole period.
const SPREAD_PER_SOCKET: Duration = Duration::from_millis(1);
/// How long a socket's commands get to finish, and then its client to answer the close.
const GOODBYE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Sockets {
    sessions: Mutex<HashMap<u64, Arc<Session>>>,
    all: Arc<AtomicUsize>,
    tokenless: Arc<AtomicUsize>,
}

/// Counts as one for as long as it lives.
pub(super) struct Count(Arc<AtomicUsize>);

impl Count {
    fn take(counter: &Arc<AtomicUsize>, limit: usize, what: &str) -> Result<Self> {
        let (before, count) = (counter.fetch_add(1, Relaxed), Self(counter.clone()));
        if before < limit {
            Ok(count)
        } else {
            Err(Error::unavailable(format!("this node has its limit of {limit} {what}")))
        }
    }
}

impl Drop for Count {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

pub(super) struct SocketSlot {
    _socket: Count,
    /// Until it signs in.
    pub tokenless: Option<Count>,
}

impl Sockets {
    pub(super) fn reserve(&self, settings: &ApiSettings, tokenless: bool) -> Result<SocketSlot> {
        let screen = || Count::take(&self.tokenless, settings.max_screens, "sockets without a token");
        Ok(SocketSlot {
            _socket: Count::take(&self.all, settings.max_sockets, "sockets")?,
            tokenless: tokenless.then(screen).transpose()?,
        })
    }

    pub(super) fn insert(&self, session: &Arc<Session>) {
        self.sessions.lock().insert(session.outbox.id(), session.clone());
        METRICS.sockets.inc();
    }

    pub(super) fn remove(&self, session: &Session) {
        self.sessions.lock().remove(&session.outbox.id());
        METRICS.sockets.dec();
    }

    /// The bytes that clients have yet to read.
    pub fn backlog(&self) -> usize {
        self.sessions.lock().values().map(|session| session.outbox.backlog()).sum()
    }

    /// Has the sockets whose logins have been revoked close themselves.
    pub fn expel_revoked(&self) {
        self.sessions.lock().values().filter(|session| session.is_revoked()).for_each(|session| session.outbox.wake());
    }

    /// Tells each client to reconnect and closes its socket, spread over at most `period`, so that the other nodes
    /// are not rushed.
    pub async fn drain(&self, period: Duration) {
        let sessions: Vec<_> = self.sessions.lock().values().cloned().collect();
        let step = SPREAD_PER_SOCKET.min(period / sessions.len().max(1) as u32);
        let dismiss = |(session, turn): (Arc<Session>, u32)| {
            tokio::spawn(async move {
                sleep(step * turn).await;
                session.outbox.send(Frame::Draining);
                // Once the client has read the notice, all that it sent before has been read here, and can be answered.
                let answered = async {
                    if session.outbox.confirm_read().await {
                        session.settled().await;
                    }
                };
                _ = timeout(GOODBYE, answered).await;
                session.outbox.close(Close::DRAINING);
                _ = timeout(GOODBYE, session.outbox.died()).await;
            })
        };
        join_all(sessions.into_iter().zip(0..).map(dismiss)).await;
    }
}
