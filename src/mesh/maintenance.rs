//! Finding peers, noticing that they are gone, and leaving.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use super::{
    Mesh, Method,
    link::SILENCE,
    peer::{BACKLOG_RESET, Urgency},
};
use crate::{
    background,
    model::Result,
    queue::{coalesce, every},
};

const TICK: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_secs(1);
const ROLL_CALL: Duration = Duration::from_secs(1);
/// How long the link to a lost peer is kept, and so how long the peer is still greeted.
const REMEMBERED: Duration = Duration::from_mins(2);

impl Mesh {
    /// Starts to listen and to greet the other nodes. Every method must have its handler by now.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        let mesh = self.clone();
        self.cluster.listen(Arc::new(move |batch| mesh.receive(batch))).await?;
        self.call_roll().await?;
        let mesh = self.clone();
        background::spawn("node discovery", async move {
            let mut ticker = every(ROLL_CALL);
            while !mesh.leaving.load(Ordering::Relaxed) {
                background::report(mesh.call_roll().await);
                ticker.tick().await;
            }
        });
        background::spawn("link timers", self.clone().keep_time());
        Ok(())
    }

    /// Waits until the other nodes have all that was said to them, and tells them that this one is gone.
    pub async fn leave(&self) {
        self.leaving.store(true, Ordering::Relaxed);
        self.tell(self.peers(), Method::Goodbye, &());
        let mut ticker = every(Duration::from_millis(5));
        while self.peers.read().values().any(|peer| peer.state.lock().link.backlog() > 0) {
            ticker.tick().await;
        }
    }

    /// Whether this process stood still a moment ago, so that what it reads now may be stale.
    pub fn was_paused(&self) -> bool {
        let (last, late) = *self.ticks.lock();
        last.elapsed() > PAUSE || late.is_some_and(|late| late.elapsed() < SILENCE)
    }

    async fn call_roll(self: &Arc<Self>) -> Result<()> {
        for node in self.cluster.roll_call(SILENCE).await?.into_iter().filter(|node| *node != self.me) {
            self.meet(node);
        }
        Ok(())
    }

    fn note_tick(&self) {
        let (last, late) = &mut *self.ticks.lock();
        if std::mem::replace(last, Instant::now()).elapsed() > PAUSE {
            *late = Some(*last);
        }
    }

    /// Time is counted in ticks, so a node that was paused does not blame the silence on its peers.
    async fn keep_time(self: Arc<Self>) {
        let mut ticker = every(TICK);
        loop {
            ticker.tick().await;
            self.note_tick();
            let peers: Vec<_> = self.peers.read().values().cloned().collect();
            for peer in peers {
                let mut reader = peer.inbound.lock();
                let mut state = peer.state.lock();
                state.tick();
                let lost = state.link.tick(TICK, self.bus_works(), self.bus_timeout)
                    || (state.link.backlog() > BACKLOG_RESET && state.link.give_up());
                let orphans = lost.then(|| state.orphans());
                if state.link.owes_batch() {
                    peer.schedule_batch(&mut state, Urgency::Now);
                }
                let forgotten = !state.link.is_up() && state.link.since_heard() > REMEMBERED;
                drop(state);
                if let Some(orphans) = orphans {
                    tracing::warn!("lost contact with node {}", peer.id);
                    coalesce(|| self.ended(&peer, &mut reader, orphans));
                } else if forgotten {
                    self.peers.write().remove(&peer.id);
                    peer.retire();
                }
            }
        }
    }
}
