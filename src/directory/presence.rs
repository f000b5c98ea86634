//! One registration of an agent: on which node, at which address, and how busy.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Address, AgentId, TaskId,
        agent::{Activity, Profile},
        user::Identity,
    },
    sink::Sink,
};

/// What a node states about an address that it owns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Registration {
    pub address: Address,
    /// The node's name.
    pub node: Arc<str>,
    /// As of this registration.
    pub profile: Arc<Profile>,
}

/// What only the owning node has.
pub struct LocalConnection {
    pub sink: Arc<dyn Sink>,
    /// Its user.
    pub who: Arc<Identity>,
    /// The tasks that the agent was working on when it registered, until its dispatcher takes them up.
    pub running: Mutex<BTreeSet<TaskId>>,
}

impl LocalConnection {
    pub fn new(sink: Arc<dyn Sink>, who: Arc<Identity>, running: Vec<TaskId>) -> Self {
        Self { sink, who, running: Mutex::new(running.into_iter().collect()) }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Work {
    pub activity: Activity,
    /// The tasks in progress.
    pub load: u32,
    /// When a passing activity ends.
    pub(super) until: Option<Instant>,
}

pub struct Presence {
    registration: Registration,
    pub connection: Option<LocalConnection>,
    pub(super) work: Mutex<Work>,
    live: AtomicBool,
    /// Whether its socket knows of its end without being told.
    quiet: AtomicBool,
}

impl std::ops::Deref for Presence {
    type Target = Registration;

    fn deref(&self) -> &Registration {
        &self.registration
    }
}

impl Presence {
    pub(super) fn new(registration: Registration, connection: Option<LocalConnection>) -> Arc<Self> {
        Arc::new(Self { registration, connection, work: Mutex::default(), live: true.into(), quiet: false.into() })
    }

    pub fn id(&self) -> &AgentId {
        self.profile.id()
    }

    /// An address that has died never comes back.
    pub fn is_live(&self) -> bool {
        self.live.load(Ordering::Acquire)
    }

    pub fn work(&self) -> Work {
        *self.work.lock()
    }

    /// Counts a task that is on its way here, until the owning node next says how busy it is.
    pub fn expect_task(&self) {
        self.work.lock().load += 1;
    }

    pub(super) fn end(&self) {
        self.live.store(false, Ordering::Release);
    }

    pub(super) fn end_quietly(&self) {
        self.quiet.store(true, Ordering::Release);
    }

    pub(super) fn ended_quietly(&self) -> bool {
        self.quiet.load(Ordering::Acquire)
    }

    /// Whether it still stands, given the agent's latest profile. This is the fence against late actors.
    pub(super) fn is_valid_under(&self, latest: &Profile) -> bool {
        let (own, now) = (&self.profile.agent, &latest.agent);
        let replicas = own.is_shared() && now.is_shared() && own.is_private() == now.is_private();
        self.profile.incarnation == latest.incarnation && (replicas || self.profile.generation == latest.generation)
    }
}
