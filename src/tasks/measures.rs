//! Tasks in metrics, traces and logs.

use super::Commit;
use crate::{
    model::{Timestamp, a2a::TaskState},
    telemetry::{self, KeyValue, METRICS},
};

/// A task's span is recorded by the node that ends it, which so may outlive the one that began it.
pub fn record(Commit { task, after }: &Commit) {
    METRICS.tasks.inc_by((*after == 0).into());
    if !task.state.is_terminal() || *after == task.log.events {
        return;
    }
    METRICS.task_ended(task.state, (Timestamp::now().0 - task.created_at.0).max(0) as f64 / 1e3);
    let (agent, has_failed) = (&task.agent.id, matches!(task.state, TaskState::Failed | TaskState::Rejected));
    if has_failed {
        tracing::info!(task = %task.id, %agent, trace_id = telemetry::trace_id_of(task.traceparent.as_deref()), "a task has failed");
    }
    let (Some(parent), Some(own)) = (&task.span_parent, &task.traceparent) else { return };
    let caller =
        task.requester.as_ref().map_or_else(|| format!("user:{}", task.caller), |from| from.agent.id.to_string());
    let texts = [
        ("gen_ai.operation.name", "invoke_agent".to_owned()),
        ("gen_ai.agent.id", agent.to_string()),
        ("a2a.caller", caller),
        ("a2a.task.id", task.id.to_string()),
        ("a2a.task.state", task.state.word()),
        ("gen_ai.conversation.id", task.context_id.to_string()),
    ];
    let texts = texts.into_iter().chain(has_failed.then(|| ("error.type", task.state.word())));
    let attributes = texts
        .map(|(key, text)| KeyValue::new(key, text))
        .chain([KeyValue::new("a2a.task.attempts", i64::from(task.attempt.number))]);
    telemetry::record_long_span(
        format!("invoke_agent {agent}"),
        [parent, own],
        task.created_at,
        attributes.collect(),
        has_failed,
    );
}
