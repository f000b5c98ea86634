//! The audit trail's entries. They say who did what to whom, and never hold content.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{AgentId, Code, TaskId, Timestamp, catalog::Kind, user::Identity};

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEvent {
    pub user: Option<String>,
    /// The user's agent that acted.
    pub agent: Option<AgentId>,
    pub action: String,
    /// Like `agents/ID` or `users/ID`.
    pub target: Option<String>,
    /// `ok`, an error's code, a task's last state, or what inspection did.
    pub outcome: String,
    /// The policy or the inspection rule that decided, or what was changed.
    pub detail: Option<String>,
    pub task_id: Option<TaskId>,
    pub trace_id: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AuditEntry")]
pub struct Entry {
    pub at: Timestamp,
    pub node: String,
    #[serde(flatten)]
    pub audit_event: AuditEvent,
    /// How many messages, or refusals of just the same, it stands for.
    pub count: u64,
}

impl AuditEvent {
    pub fn new(action: &str) -> Self {
        Self { action: action.to_owned(), outcome: "ok".to_owned(), ..Self::default() }
    }

    pub fn by(self, who: &Identity) -> Self {
        Self { user: Some(who.user.to_string()), agent: who.agent.clone(), ..self }
    }

    pub fn on(self, kind: Kind, id: &str) -> Self {
        Self { target: Some(format!("{}/{id}", kind.collection())), ..self }
    }

    pub fn refused(self, code: Code) -> Self {
        Self { outcome: code.name(), ..self }
    }
}

/// An entry must match all that is given.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    pub user: Option<String>,
    /// An action, or the part before its dot.
    pub action: Option<String>,
    /// With or without its collection.
    pub target: Option<String>,
    pub outcome: Option<String>,
    /// A task's id, or a trace's.
    pub id: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Filter {
    pub fn admits(&self, Entry { at, audit_event, .. }: &Entry) -> bool {
        let among = |wanted: &Option<String>, its: &[Option<&str>]| {
            wanted.as_deref().is_none_or(|wanted| wanted.is_empty() || its.contains(&Some(wanted)))
        };
        let target = audit_event.target.as_deref();
        among(&self.user, &[audit_event.user.as_deref()])
            && among(&self.action, &[Some(&audit_event.action), audit_event.action.split('.').next()])
            && among(&self.target, &[target, target.and_then(|target| Some(target.split_once('/')?.1))])
            && among(&self.outcome, &[Some(&audit_event.outcome)])
            && among(&self.id, &[audit_event.task_id.as_ref().map(TaskId::as_str), audit_event.trace_id.as_deref()])
            && self.since.is_none_or(|since| *at >= since)
            && self.until.is_none_or(|until| *at < until)
    }
}
