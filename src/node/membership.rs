//! Whether this node is part of the cluster that its store belongs to, and whether it should get traffic.
//!
//! Nodes leave a heartbeat in the store. So a node with a wrong `REDIS_URL` sees nodes that it cannot hear, and stays
//! out instead of starting a second cluster on the same data.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use crate::{
    api::{Api, Readiness},
    model::Result,
    queue::every,
    store::{Heartbeat, Store},
};

const BEAT: Duration = Duration::from_secs(1);
const ALIVE: Duration = Duration::from_secs(5);
const JOIN_CHECK: Duration = Duration::from_millis(50);
/// Long enough for the others' heartbeats to show whether they have lost the bus too.
const ISOLATED_AFTER: Duration = Duration::from_secs(3);

pub struct Membership {
    pub api: Arc<Api>,
    pub store: Arc<dyn Store>,
    /// With the host and the address, since users may give several nodes one name.
    pub name: String,
}

impl Membership {
    /// Returns the other nodes that serve. One with our own name is an earlier run, since we have its port.
    pub async fn beat(&self, joined: bool) -> Result<Vec<Heartbeat>> {
        let (mesh, name) = (&self.api.services.mesh, &*self.name);
        let beat = Heartbeat { node: mesh.me(), name: name.to_owned(), joined, hears: mesh.bus_works() };
        let mut beats = self.store.beat(beat, ALIVE).await?;
        beats.retain(|other| other.joined && other.name != name);
        Ok(beats)
    }

    /// Waits until this node has the addresses of every node that serves.
    pub async fn join(&self) {
        let (began, mut told) = (Instant::now(), false);
        // It claims to serve and then looks again, so that of two that start at once, at least one sees the other.
        let mut claims = false;
        loop {
            let reason = match self.beat(claims).await.map(|others| self.unheard(&others)) {
                Ok(unheard) if unheard.is_empty() && claims => return,
                Ok(unheard) if unheard.is_empty() => {
                    claims = true;
                    continue;
                }
                Ok(unheard) => format!(
                    "it cannot hear {}, with the same store; nodes need the same REDIS_URL and A2A_REDIS_PREFIX",
                    unheard.join(", ")
                ),
                Err(error) => error.message,
            };
            claims = false;
            if began.elapsed() > ALIVE + BEAT && !std::mem::replace(&mut told, true) {
                tracing::error!("this node stays unready: {reason}");
            }
            *self.api.readiness.lock() = Readiness::Refusing(reason);
            sleep(if told { BEAT } else { JOIN_CHECK }.mul_f64(rand::random_range(0.5..1.5))).await;
        }
    }

    fn unheard(&self, others: &[Heartbeat]) -> Vec<String> {
        others
            .iter()
            .filter(|other| !self.api.services.directory.knows(other.node))
            .map(|other| other.name.clone())
            .collect()
    }

    /// Beats for as long as the node serves.
    pub async fn keep(&self) {
        let (mut ticker, mut heard) = (every(BEAT), Instant::now());
        loop {
            ticker.tick().await;
            let others = self.beat(true).await;
            let hears = self.api.services.mesh.bus_works();
            heard = if hears { Instant::now() } else { heard };
            let readiness = match others {
                Ok(others) if heard.elapsed() > ISOLATED_AFTER && others.iter().any(|other| other.hears) => {
                    // So that it learns which of its agents have moved.
                    self.api.services.directory.catch_up();
                    Readiness::Impaired("this node cannot use Redis, although others can".to_owned())
                }
                _ if !hears => Readiness::Degraded("Redis is unavailable".to_owned()),
                Err(_) => Readiness::Degraded("the store is unavailable".to_owned()),
                Ok(_) => Readiness::Ready,
            };
            let mut current = self.api.readiness.lock();
            if !matches!(*current, Readiness::Refusing(_)) {
                *current = readiness;
            }
        }
    }
}
