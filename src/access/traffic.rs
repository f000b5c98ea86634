//! What a call must pass once it is allowed: the quotas, and inspection.

use std::sync::Arc;

use super::{
    Access,
    inspection::{Asked, Classifier, Content, Finding, InspectionScope, RuleAction},
    quotas::{Meter, Metered, Quotas},
};
use crate::model::{AgentId, Code, Result, UserId, audit::AuditEvent, catalog::Kind, user::Identity};

impl Access {
    pub(super) fn meter(&self, what: Metered) -> Option<Arc<Meter>> {
        let rate = self.rules.read().quotas.rate(&what, self.settings.quotas)?;
        Some(self.meters.get(what, rate))
    }

    pub(super) fn quotas_of(&self, user: &UserId) -> Quotas {
        self.rules.read().quotas.of(user, self.settings.quotas)
    }

    /// How many bytes a user's files may take.
    pub fn file_quota(&self, user: &UserId) -> u64 {
        self.quotas_of(user).file_bytes
    }

    /// Rises whenever the rules change. What was decided under an older version must be decided again.
    pub fn rules_version(&self) -> u64 {
        self.rules_version.load(std::sync::atomic::Ordering::Acquire)
    }

    pub fn charge_call(&self, who: &Identity) -> Result<()> {
        self.charge(Metered::Calls(who.user.clone()), || AuditEvent::new("call").by(who))
    }

    pub fn charge_task(&self, who: &Identity, to: &AgentId) -> Result<()> {
        self.charge(Metered::Agent(to.clone()), || AuditEvent::new("task.start").by(who).on(Kind::Agent, to.as_str()))
    }

    fn charge(&self, what: Metered, audit_event: impl FnOnce() -> AuditEvent) -> Result<()> {
        let Some(meter) = self.meter(what) else { return Ok(()) };
        meter
            .room()
            .map(|_| meter.spend(1))
            .inspect_err(|error| self.audit.record_refusal(audit_event().refused(error.code), 1))
    }

    /// Whether `owner` may have this many agents, with the new one among them.
    pub fn check_agents(&self, owner: &UserId, new: &AgentId, count: usize) -> Result<()> {
        let most = self.quotas_of(owner).agents;
        if count <= most {
            return Ok(());
        }
        let error = Code::QuotaExceeded.because(format!("this user may have {most} agents; remove one first"));
        Err(self
            .deny(AuditEvent::new("register").by(&Identity::of(owner.clone())).on(Kind::Agent, new.as_str()), error))
    }

    /// Redacts `content` where a rule says so, and returns whether one did. It waits only if there is a classifier.
    pub async fn inspect(
        &self,
        scope: InspectionScope<'_>,
        content: &mut impl Content,
        audit_event: impl Fn() -> AuditEvent,
    ) -> Result<bool> {
        let inspector = self.rules.read().inspector.clone();
        let mut scanner = inspector.scanner(scope);
        scanner.scan(content);
        let mut findings = scanner.findings;
        self.note_findings(&findings, &audit_event);
        if let Some(classifier) = inspector.classifier(scope).filter(|_| Finding::refusal(&findings).is_none()) {
            findings.extend(Box::pin(self.classify(classifier, scope, &content.text(), audit_event())).await?);
        }
        Finding::refusal(&findings).map_or(Ok(findings.iter().any(|finding| finding.action == RuleAction::Redact)), Err)
    }

    /// What it finds goes in the audit trail.
    pub async fn classify(
        &self,
        classifier: &Classifier,
        scope: InspectionScope<'_>,
        text: &str,
        audit_event: AuditEvent,
    ) -> Result<Option<Finding>> {
        let asked = Asked { text, user: audit_event.user.as_deref(), scope };
        let finding = classifier.judge(&asked, self.settings.classifier_token.as_deref()).await;
        let finding = finding.map_err(|error| self.deny(audit_event.clone(), error))?;
        self.note_findings(finding.as_slice(), || audit_event.clone());
        Ok(finding)
    }

    pub fn note_findings(&self, findings: &[Finding], audit_event: impl Fn() -> AuditEvent) {
        for finding in findings {
            self.audit.record(AuditEvent {
                outcome: finding.outcome().to_owned(),
                detail: Some(finding.rule.to_string()),
                ..audit_event()
            });
        }
    }
}
