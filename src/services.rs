//! The services of one node, as the edges see them.

use std::sync::Arc;

use crate::{
    access::Access,
    bridge::{Live, Mailboxes},
    decision::Decision,
    directory::{Directory, Presence},
    mesh::Mesh,
    model::{Result, agent::Profile},
    monitor::Monitor,
    tasks::Tasks,
};

pub struct Services {
    pub access: Arc<Access>,
    pub mesh: Arc<Mesh>,
    pub directory: Arc<Directory>,
    pub live: Arc<Live>,
    pub mailboxes: Arc<Mailboxes>,
    pub tasks: Arc<Tasks>,
    pub decision: Arc<Decision>,
    pub monitor: Arc<Monitor>,
}

impl Services {
    /// Gives an agent that has just registered here whatever has waited for it.
    pub fn welcome(&self, presence: &Arc<Presence>) {
        let is_new = presence.profile.generation == presence.profile.incarnation;
        if !is_new || presence.seat.as_ref().is_some_and(|seat| !seat.running.is_empty()) {
            self.mailboxes.welcome(presence);
            self.tasks.welcome(presence);
        }
    }

    /// Removes agents with all that is theirs, but for any that has been started again since it was `profiles`.
    /// Returns how many are gone. If this fails half-way, the leader's sweeps finish it.
    pub async fn remove_agents(&self, profiles: &[Arc<Profile>]) -> Result<usize> {
        let gone = self.directory.remove(profiles).await?;
        if !gone.is_empty() {
            tokio::try_join!(self.mailboxes.discard(&gone), self.tasks.abandon(&gone))?;
        }
        Ok(gone.len())
    }
}
