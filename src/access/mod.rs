//! Access control: who is calling, and whether the call may go ahead. It does no I/O on the path of a message.

pub mod audit;
mod authorization;
mod identity;
pub mod inspection;
mod issuers;
mod maintenance;
mod permits;
mod policies;
mod quotas;
mod rules;
mod stored_bytes;
mod target;
mod traffic;
mod vault;

use std::{
    net::IpAddr,
    sync::{Arc, atomic::AtomicU64},
};

use audit::{AuditLog, AuditSettings};
use authorization::Reason;
pub use authorization::explain;
pub use identity::{DEMO_TOKEN, Login, Tokens, revoked};
use inspection::Inspector;
pub use issuers::IssuerList;
use parking_lot::RwLock;
pub use permits::{Permits, Recipient, SubscriberPermit, Verdict};
pub use policies::Policies;
pub use quotas::{HIGHEST_RATE, Override, Overrides, Quotas};
pub use rules::{RuleSet, Rules};
pub use stored_bytes::{Reservation, StoredBytes};
pub use target::{Action, Protected, Target};
pub use vault::Vault;

use crate::{
    mesh::Mesh,
    model::{Code, Error, Result, UserId, audit::AuditEvent, catalog::Kind, task::TaskHeader, user::Identity},
    queue::Listeners,
    store::Store,
};

/// Someone who looks: a user, or a screen with no token.
pub type Viewer<'a> = Option<&'a Identity>;

pub struct AccessSettings {
    pub demo_user: bool,
    pub public_directory: bool,
    pub issuers: IssuerList,
    pub quotas: Quotas,
    pub audit: AuditSettings,
    pub secret_keys: Vec<String>,
    pub classifier_token: Option<String>,
}

pub struct Access {
    pub tokens: Tokens,
    pub audit: AuditLog,
    pub vault: Vault,
    pub stored_bytes: Arc<StoredBytes>,
    /// The rules have changed.
    pub changes: Listeners<()>,
    /// Some logins have been revoked.
    pub revocations: Listeners<()>,
    settings: AccessSettings,
    store: Arc<dyn Store>,
    mesh: Arc<Mesh>,
    rules: RwLock<Rules>,
    rules_version: AtomicU64,
    meters: quotas::Meters,
    senders: parking_lot::Mutex<permits::Senders>,
}

impl Access {
    pub fn new(settings: AccessSettings, node: &str, mesh: Arc<Mesh>, store: Arc<dyn Store>) -> Arc<Self> {
        let (changes, revocations, rules, rules_version, meters, senders) = Default::default();
        let tokens = Tokens::new(store.clone(), issuers::Issuers::new(settings.issuers.clone()), settings.demo_user);
        let (audit, vault) = (AuditLog::new(settings.audit, node, store.clone()), Vault::new(&settings.secret_keys));
        Arc::new(Self {
            tokens,
            audit,
            vault,
            stored_bytes: Arc::default(),
            changes,
            revocations,
            settings,
            store,
            mesh,
            rules,
            rules_version,
            meters,
            senders,
        })
    }

    pub async fn identify(&self, token: &str, from: IpAddr) -> Result<Arc<Login>> {
        match self.tokens.identify(token).await {
            Err(error) if error.code == Code::Unauthorized => {
                let error =
                    self.deny(AuditEvent { detail: Some(format!("from {from}")), ..AuditEvent::new("signin") }, error);
                self.tokens.slow_down(from).await;
                Err(error)
            }
            outcome => outcome,
        }
    }

    pub fn inspector(&self) -> Arc<Inspector> {
        self.rules.read().inspector.clone()
    }

    pub fn allows(&self, viewer: Viewer, action: Action, what: &impl Protected) -> bool {
        self.rules.read().policies.rule(viewer, action, &what.target()).is_ok()
    }

    /// Whether more may be hidden than what is private.
    pub fn has_policies_on_finding(&self) -> bool {
        self.rules.read().policies.govern(Action::Find)
    }

    /// To one who may not find it, it does not exist.
    pub fn check(&self, who: &Identity, action: Action, what: &impl Protected) -> Result<()> {
        let target @ Target { kind, id, .. } = what.target();
        let authorization = self.rules.read().policies.rule(Some(who), action, &target);
        let Err(reason) = &authorization else { return Ok(()) };
        let detail = if let Reason::Policy(rule) = reason { Some(rule.to_string()) } else { None };
        let refusal = Code::Forbidden.because(format!("{} `{id}` {}", kind.noun(), explain(&authorization)));
        let refusal = self.deny(AuditEvent { detail, ..AuditEvent::new(action.name()).by(who).on(kind, id) }, refusal);
        // Any name is a topic, so there is nothing to hide.
        Err(if kind == Kind::Topic || self.allows(Some(who), Action::Find, what) { refusal } else { kind.unknown(id) })
    }

    /// An owner's change must not give what the policies would not let it register.
    pub fn check_change(&self, who: &Identity, before: &impl Protected, after: &impl Protected) -> Result<()> {
        let [before, after] = [before.target(), after.target()];
        let differs = (before.private, before.has_credentials) != (after.private, after.has_credentials);
        if differs && who.user == *after.owner { self.check(who, Action::Register, &after) } else { Ok(()) }
    }

    /// Puts a refusal in the audit trail, and returns it.
    pub fn deny(&self, audit_event: AuditEvent, error: Error) -> Error {
        self.audit.record_refusal(audit_event.refused(error.code), 1);
        error
    }

    /// Content shows only to the users at either end, and to admins.
    pub fn may_read<'a>(&self, viewer: Viewer, parties: impl IntoIterator<Item = &'a UserId>) -> bool {
        viewer.is_some_and(|viewer| viewer.admin || parties.into_iter().any(|party| *party == viewer.user))
    }

    /// Another user's task looks like a missing one.
    pub fn check_task(&self, who: &Identity, task: &TaskHeader) -> Result<()> {
        if self.may_read(Some(who), [&task.caller, &task.owner]) { Ok(()) } else { Err(self.deny_task(who, task)) }
    }

    pub fn deny_task(&self, who: &Identity, task: &TaskHeader) -> Error {
        let audit_event = AuditEvent {
            task_id: Some(task.id.clone()),
            ..AuditEvent::new("task.read").by(who).on(Kind::Agent, task.agent.id.as_str())
        };
        self.audit.record_refusal(audit_event.refused(Code::Forbidden), 1);
        Error::unknown_task(&task.id)
    }

    pub fn check_admin(&self, who: &Identity, action: &str) -> Result<()> {
        if who.admin {
            Ok(())
        } else {
            Err(self.deny(AuditEvent::new(action).by(who), Code::Forbidden.because("this needs an admin")))
        }
    }

    /// Whether `viewer` may see the directory and `state` at all.
    pub fn check_viewing(&self, viewer: Viewer) -> Result<()> {
        if viewer.is_some() || self.settings.public_directory {
            return Ok(());
        }
        Err(Code::Unauthorized.because("this router shows its directory only to those with a token"))
    }
}
