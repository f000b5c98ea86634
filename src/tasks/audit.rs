//! Tasks in the audit trail.

use super::Commit;
use crate::{
    access::audit::Trail,
    model::{
        audit::Deed,
        catalog::Kind,
        task::{EventKind, TaskRecord},
    },
    telemetry,
};

/// Something that happened to a task, in its caller's name.
pub fn deed(action: &str, task: &TaskRecord) -> Deed {
    Deed {
        user: Some(task.caller.to_string()),
        agent: task.requester.as_ref().map(|requester| requester.agent.id.clone()),
        task_id: Some(task.id.clone()),
        trace_id: telemetry::trace_id_of(task.traceparent.as_deref()),
        ..Deed::new(action).on(Kind::Agent, task.agent.id.as_str())
    }
}

/// Each message to a task, and its end, whichever edge or chore it came from.
pub fn record(trail: &Trail, Commit { task, after }: &Commit) {
    for event in task.tail.iter().filter(|event| event.number > *after) {
        match (&event.kind, event.status()) {
            (EventKind::Asked { .. }, _) => {
                trail.record(deed(if event.number == 1 { "task.start" } else { "task.followup" }, task))
            }
            (_, Some(status)) if status.state.is_terminal() => {
                trail.record(Deed { outcome: status.state.word(), ..deed("task.end", task) });
            }
            _ => {}
        }
    }
}
