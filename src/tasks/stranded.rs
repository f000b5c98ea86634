//! When the tasks of a queue are stranded, and what then becomes of them, as pure rules.

use std::time::Duration;

use super::change::Change;
use crate::model::{
    Address,
    task::{Place, TaskHeader},
};

/// How long a replica that has gone may take to come back, before its tasks move to another.
const REPLICA_GRACE: Duration = Duration::from_secs(5);

/// How long a queue has had nobody to serve it.
pub struct Absence {
    /// Whether its agent has other addresses.
    is_online: bool,
    lasted: Duration,
}

/// What to do about an absence that has outlasted its grace.
#[derive(Clone, Copy)]
pub struct Remedy {
    is_online: bool,
    grace: Duration,
}

impl Absence {
    /// `None` if all is well with the tasks in `place`, while their agent is at these addresses.
    pub fn of(place: Place, addresses: &[Address]) -> Option<Self> {
        let is_stranded = match place {
            Place::Ready => addresses.is_empty(),
            Place::Asked(holder) | Place::Working(holder) => !addresses.contains(&holder),
            Place::ReadyDurable | Place::Paused(_) => false,
        };
        is_stranded.then_some(Self { is_online: !addresses.is_empty(), lasted: Duration::ZERO })
    }

    /// Returns whether it still lasts. It starts over when the agent comes or goes.
    pub fn go_on(&mut self, place: Place, addresses: &[Address], elapsed: Duration) -> bool {
        let Some(now) = Self::of(place, addresses) else { return false };
        *self = if now.is_online == self.is_online { Self { lasted: self.lasted + elapsed, ..now } } else { now };
        true
    }

    /// `grace` is how long an agent may stay away.
    pub fn remedy(&self, grace: Duration) -> Option<Remedy> {
        let grace = if self.is_online { grace.min(REPLICA_GRACE) } else { grace };
        (self.lasted >= grace).then_some(Remedy { is_online: self.is_online, grace })
    }
}

impl Remedy {
    pub fn change(self, task: &TaskHeader) -> Change {
        match task.held_at() {
            Some(from) if self.is_online || task.durable => Change::Release { from },
            _ => {
                let grace = humantime::format_duration(self.grace);
                let reason = format!("agent `{}` was offline for more than {grace}", task.agent.id);
                Change::FailStranded { reason, holder: task.attempt.holder }
            }
        }
    }
}
