//! What the leader does for the whole cluster. Each maintenance job is safe to run twice, or on two nodes at once, and one
//! that fails is simply tried again in the next round.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, Interval};

use crate::{
    api::Api,
    model::Timestamp,
    queue::{AbsenceTimer, every},
    store::Store,
};

const SECOND: Duration = Duration::from_secs(1);
const REMOVED_AT_ONCE: usize = 500;

pub async fn run(api: Arc<Api>, store: Arc<dyn Store>, settings: super::Settings) {
    let super::Settings { ephemeral_life, retention, refresh_interval, .. } = settings;
    let (services, rounds) =
        (&api.services, |period| Rounds { api: &api, store: &store, ticker: every(period), last: None });
    let time_out_tasks = async {
        let mut rounds = rounds(SECOND / 4);
        loop {
            rounds.next().await;
            _ = services.tasks.expire().await;
        }
    };
    let move_stranded_tasks = async {
        let (mut rounds, mut stranded) = (rounds(SECOND), AbsenceTimer::default());
        loop {
            let elapsed = rounds.next().await;
            _ = services.tasks.sweep(&mut stranded, elapsed).await;
        }
    };
    let remove_ephemeral_agents = async {
        let (mut rounds, mut down) = (rounds(SECOND), AbsenceTimer::default());
        loop {
            down.begin(rounds.next().await);
            for some in services.directory.expired(&mut down, ephemeral_life).chunks(REMOVED_AT_ONCE) {
                _ = services.remove_agents(some).await;
            }
        }
    };
    let find_stranded_mail = async {
        let mut rounds = rounds(5 * SECOND);
        loop {
            rounds.next().await;
            _ = services.mailboxes.sweep().await;
        }
    };
    let purge = async {
        let mut rounds = rounds(retention.min(services.access.audit.settings.retention).clamp(SECOND, 60 * SECOND));
        loop {
            rounds.next().await;
            _ = services.mailboxes.expire().await;
            _ = store.purge(Timestamp::now()).await;
            _ = services.access.audit.expire().await;
        }
    };
    let refresh = async {
        // It looks often, so that a new leader does not wait a whole period more than the old one would have.
        let (mut rounds, mut since) =
            (rounds(refresh_interval.min(SECOND)), refresh_interval.saturating_sub(10 * SECOND));
        loop {
            since += rounds.next().await;
            if since >= refresh_interval {
                services.registry.refresh().await;
                since = Duration::ZERO;
            }
        }
    };
    tokio::join!(refresh, time_out_tasks, move_stranded_tasks, remove_ephemeral_agents, find_stranded_mail, purge);
}

struct Rounds<'a> {
    api: &'a Api,
    store: &'a Arc<dyn Store>,
    ticker: Interval,
    last: Option<Instant>,
}

impl Rounds<'_> {
    /// Waits for the next round in which this node leads and all is well. Returns the time since the last one,
    /// less any in which all was not well, so that an outage counts against no agent.
    async fn next(&mut self) -> Duration {
        let services = &self.api.services;
        loop {
            self.ticker.tick().await;
            let well = services.mesh.bus_works() && self.store.is_healthy() && !services.mesh.was_paused();
            if well && services.decision.election.leads() {
                let last = self.last.replace(Instant::now());
                return last.map_or(Duration::ZERO, |last| last.elapsed().min(2 * self.ticker.period()));
            }
            self.last = None;
        }
    }
}
