//! Tasks in the audit trail.

use super::Commit;
use crate::{
    access::audit::AuditLog,
    model::{
        audit::AuditEvent,
        catalog::Kind,
        task::{EventKind, TaskHeader},
    },
    telemetry,
};

/// Something that happened to a task, in its caller's name.
pub fn audit_event(action: &str, task: &TaskHeader) -> AuditEvent {
    AuditEvent {
        user: Some(task.caller.to_string()),
        agent: task.requester.as_ref().map(|requester| requester.agent.id.clone()),
        task_id: Some(task.id.clone()),
        trace_id: telemetry::trace_id_of(task.traceparent.as_deref()),
        ..AuditEvent::new(action).on(Kind::Agent, task.agent.id.as_str())
    }
}

/// Each message to a task, and its end, whichever edge or maintenance job it came from.
pub fn record(trail: &AuditLog, commit: &Commit) {
    let task = &commit.task;
    for event in commit.events() {
        match (&event.kind, event.status()) {
            (EventKind::Asked { .. }, _) => {
                trail.record(audit_event(if event.number == 1 { "task.start" } else { "task.followup" }, task))
            }
            (_, Some(status)) if status.state.is_terminal() => {
                trail.record(AuditEvent { outcome: status.state.word(), ..audit_event("task.end", task) });
            }
            _ => {}
        }
    }
}
