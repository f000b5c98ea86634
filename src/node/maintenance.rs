//! What the leader does for the whole cluster. Each maintenance job is safe to run twice, or on two nodes at once, and one
//! that fails is simply tried again in the next round.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, Interval};

use crate::{
    api::Api,
    background::{self, report},
    model::Timestamp,
    queue::{AbsenceTimer, every},
    store::Store,
    tasks::Sweep,
};

const SECOND: Duration = Duration::from_secs(1);
const REMOVED_AT_ONCE: usize = 500;

pub fn start(api: &Arc<Api>, store: &Arc<dyn Store>, settings: &super::Settings) {
    let super::Settings { ephemeral_life, retention, refresh_interval, .. } = *settings;
    let rounds = |period| Rounds { api: api.clone(), store: store.clone(), ticker: every(period), last: None };
    let purge_period = retention.min(api.services.access.audit.settings.retention).clamp(SECOND, 60 * SECOND);
    background::spawn("task time-outs", time_out_tasks(rounds(SECOND / 4)));
    background::spawn("stranded tasks", move_stranded_tasks(rounds(SECOND)));
    background::spawn("ephemeral agents", remove_ephemeral_agents(rounds(SECOND), ephemeral_life));
    background::spawn("stranded mail", find_stranded_mail(rounds(5 * SECOND)));
    background::spawn("due files", expire_files(rounds(SECOND)));
    background::spawn("retention", purge(rounds(purge_period)));
    background::spawn("registry refresh", refresh(rounds(refresh_interval.min(SECOND)), refresh_interval));
}

async fn time_out_tasks(mut rounds: Rounds) {
    loop {
        rounds.next().await;
        report(rounds.api.services.tasks.expire().await);
    }
}

async fn move_stranded_tasks(mut rounds: Rounds) {
    let mut sweep = Sweep::default();
    loop {
        let elapsed = rounds.next().await;
        report(rounds.api.services.tasks.sweep(&mut sweep, elapsed).await);
    }
}

async fn remove_ephemeral_agents(mut rounds: Rounds, life: Duration) {
    let mut down = AbsenceTimer::default();
    loop {
        down.begin(rounds.next().await);
        let services = &rounds.api.services;
        for some in services.directory.expired(&mut down, life).chunks(REMOVED_AT_ONCE) {
            report(services.remove_agents(some).await);
        }
    }
}

async fn find_stranded_mail(mut rounds: Rounds) {
    let mut place = None;
    loop {
        rounds.next().await;
        report(rounds.api.services.messaging.mailboxes.sweep(&mut place).await);
    }
}

async fn expire_files(mut rounds: Rounds) {
    loop {
        rounds.next().await;
        let mut outcome = Ok(true);
        while outcome == Ok(true) {
            outcome = rounds.api.services.files.expire().await;
        }
        report(outcome);
    }
}

async fn purge(mut rounds: Rounds) {
    loop {
        rounds.next().await;
        let services = &rounds.api.services;
        report(services.messaging.mailboxes.expire().await);
        report(rounds.store.purge(Timestamp::now()).await);
        report(rounds.store.purge_segments(Timestamp::now()).await);
        report(services.access.audit.expire().await);
    }
}

/// It looks often, so that a new leader does not wait a whole interval more than the old one would have.
async fn refresh(mut rounds: Rounds, interval: Duration) {
    let mut since = interval.saturating_sub(10 * SECOND);
    loop {
        since += rounds.next().await;
        if since >= interval {
            rounds.api.services.registry.refresh().await;
            since = Duration::ZERO;
        }
    }
}

struct Rounds {
    api: Arc<Api>,
    store: Arc<dyn Store>,
    ticker: Interval,
    last: Option<Instant>,
}

impl Rounds {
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
