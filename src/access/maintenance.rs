//! What every node does in the background: reads the rules, reviews logins, shares usage and writes the audit trail.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use super::{
    Access,
    quotas::{self, Metered},
    rules::Watch,
};
use crate::{
    mesh::Method,
    model::{Code, Result, audit::AuditEvent},
    queue::every,
};

const RULES_CHECK: Duration = Duration::from_millis(400);
const REVIEW: Duration = Duration::from_secs(10);
const AUDIT_FLUSH: Duration = Duration::from_millis(250);

async fn repeat<F: Future<Output = ()>>(period: Duration, work: impl Fn() -> F) {
    let mut ticker = every(period);
    loop {
        ticker.tick().await;
        work().await;
    }
}

impl Access {
    /// A node that cannot use the stored rules must not serve without them.
    pub async fn open(self: &Arc<Self>) -> Result<()> {
        let mut watch = Watch::default();
        self.read_rules(&mut watch).await?;
        let this = self.clone();
        self.mesh.serve(Method::Usage, move |_, usage: Vec<(Metered, u64)>, _| {
            usage.into_iter().for_each(|(what, used)| this.meter(what).iter().for_each(|meter| meter.debit(used)));
        });
        tokio::spawn(self.clone().keep_up(watch));
        Ok(())
    }

    /// Writes what the audit trail still holds.
    pub async fn close(&self) {
        self.audit.record_counts();
        _ = self.audit.flush().await;
    }

    async fn keep_up(self: Arc<Self>, mut watch: Watch) {
        let rules = async {
            let mut ticker = every(RULES_CHECK);
            loop {
                ticker.tick().await;
                if let Some(error) =
                    self.read_rules(&mut watch).await.err().filter(|error| error.code != Code::Unavailable)
                {
                    tracing::error!("{error}; the earlier rules stay");
                }
            }
        };
        let usage = async {
            let (mut ticker, mut last) = (every(quotas::ROUND), Instant::now());
            loop {
                ticker.tick().await;
                let now = Instant::now();
                let usage = self.meters.refill(now - std::mem::replace(&mut last, now));
                if !usage.is_empty() && self.mesh.bus_works() {
                    self.mesh.tell(self.mesh.peers(), Method::Usage, &usage);
                }
            }
        };
        let passes = repeat(REVIEW, || self.review_logins());
        let counts = repeat(self.audit.settings.period, || async { self.audit.record_counts() });
        tokio::join!(rules, usage, passes, counts, repeat(AUDIT_FLUSH, || async { _ = self.audit.flush().await }));
    }

    async fn read_rules(&self, watch: &mut Watch) -> Result<()> {
        loop {
            let current = self.rules.read().clone();
            let Some(rules) = watch.next(&*self.store, current).await? else { return Ok(()) };
            *self.rules.write() = rules;
            self.rules_version.fetch_add(1, Ordering::Release);
            self.changes.tell(&());
        }
    }

    async fn review_logins(&self) {
        let revoked = self.tokens.review().await;
        revoked.iter().for_each(|login| {
            self.audit.record_refusal(AuditEvent::new("signout").by(&login.identity).refused(Code::Unauthorized), 1)
        });
        if !revoked.is_empty() {
            self.revocations.tell(&());
        }
    }
}
