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
    background,
    mesh::Method,
    model::{Code, Result, audit::AuditEvent},
    queue::every,
};

const RULES_CHECK: Duration = Duration::from_millis(400);
const REVIEW: Duration = Duration::from_secs(10);
const AUDIT_FLUSH: Duration = Duration::from_millis(250);

impl Access {
    /// A node that cannot use the stored rules must not serve without them.
    pub async fn open(self: &Arc<Self>) -> Result<()> {
        let mut watch = Watch::default();
        self.read_rules(&mut watch).await?;
        let this = self.clone();
        self.mesh.serve(Method::Usage, move |_, usage: Vec<(Metered, u64)>, _| {
            usage.into_iter().for_each(|(what, used)| this.meter(what).iter().for_each(|meter| meter.debit(used)));
        });
        background::spawn("rules", self.clone().keep_rules(watch));
        background::spawn("quota sharing", self.clone().share_usage());
        self.repeat("login review", REVIEW, |this| async move { this.review_logins().await });
        self.repeat("audit counts", self.audit.settings.period, |this| async move { this.record_counts().await });
        self.repeat(
            "audit writer",
            AUDIT_FLUSH,
            |this| async move { _ = background::report(this.audit.flush().await) },
        );
        Ok(())
    }

    /// Writes what the audit trail still holds.
    pub async fn close(&self) {
        self.record_counts().await;
        _ = self.audit.flush().await;
    }

    fn repeat<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        name: &'static str,
        period: Duration,
        work: fn(Arc<Self>) -> F,
    ) {
        let (this, mut ticker) = (self.clone(), every(period));
        background::spawn(name, async move {
            loop {
                ticker.tick().await;
                work(this.clone()).await;
            }
        });
    }

    async fn keep_rules(self: Arc<Self>, mut watch: Watch) {
        let mut ticker = every(RULES_CHECK);
        loop {
            ticker.tick().await;
            match self.read_rules(&mut watch).await {
                Err(error) if error.code != Code::Unavailable => tracing::error!("{error}; the earlier rules stay"),
                read => _ = background::report(read),
            }
        }
    }

    async fn share_usage(self: Arc<Self>) {
        let (mut ticker, mut last) = (every(quotas::ROUND), Instant::now());
        loop {
            ticker.tick().await;
            let now = Instant::now();
            let usage = self.meters.refill(now - std::mem::replace(&mut last, now));
            if !usage.is_empty() && self.mesh.bus_works() {
                self.mesh.tell(self.mesh.peers(), Method::Usage, &usage);
            }
        }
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
