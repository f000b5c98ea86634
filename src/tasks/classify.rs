//! Shows the classifier what an agent says in a task.

use super::audit;
use crate::{
    access::{
        Access,
        inspection::{Content, Finding, InspectionScope, Inspector},
    },
    model::{
        AgentId, Result,
        task::{EventKind, TaskDetails, TaskHeader},
    },
};

pub const INSPECTED: &str = "inspect.answer";
/// How much of the earlier text the classifier is shown with a chunk.
const RECENT_BYTES: usize = 2048;

pub fn answers_of(agent: &AgentId) -> InspectionScope<'_> {
    InspectionScope { answer_from: Some(agent), ..InspectionScope::default() }
}

/// Whether a rule or the classifier looks at this agent's answers.
pub fn is_inspected(inspector: &Inspector, agent: &AgentId) -> bool {
    !inspector.scanner(answers_of(agent)).is_empty() || inspector.classifier(answers_of(agent)).is_some()
}

/// Judges the events after number `after`, which follow the text `recent`. Returns the verdict if that is to block.
pub async fn classify(
    access: &Access,
    inspector: &Inspector,
    (task, details): (&mut TaskHeader, &mut TaskDetails),
    after: u64,
    recent: Option<&str>,
) -> Result<Option<Finding>> {
    let scope = answers_of(&task.agent.id);
    let Some(classifier) = inspector.classifier(scope) else { return Ok(None) };
    let mut text = recent.unwrap_or_default().to_owned();
    let known = text.len();
    for event in task.log.tail.iter_mut().filter(|event| event.number > after) {
        match &mut event.kind {
            EventKind::Artifact { artifact, append, .. } => {
                text.extend([if *append { "" } else { "\n" }, &artifact.text()]);
            }
            EventKind::Status(status) | EventKind::Replied(status) => text.extend(["\n", &status.message.text()]),
            EventKind::Asked { .. } | EventKind::Restarted { .. } => {}
        }
        text.extend(event.metadata.as_ref().map(|metadata| format!("\n{}", metadata.get())));
    }
    if text[known..].trim().is_empty() {
        return Ok(None);
    }
    let finding = access.classify(classifier, scope, text.trim(), audit::audit_event(INSPECTED, task)).await?;
    let recent = || text[text.ceil_char_boundary(text.len().saturating_sub(RECENT_BYTES))..].to_owned();
    details.recent = (!task.state.is_terminal()).then(recent);
    Ok(finding.filter(|finding| Finding::refusal(std::slice::from_ref(finding)).is_some()))
}
