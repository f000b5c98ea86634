//! The numbered text chunks that an agent streams, and what a watcher puts together from them.

use std::collections::BTreeMap;

use a2a_router_protocol::a2a::Artifact;

const ARTIFACT: &str = "out";

/// It names its attempt and its number, which counts from 0, and ends in a space.
pub fn text(attempt: u32, number: u64) -> String {
    format!("{attempt}.{number} ")
}

/// The text of an attempt's first `count` chunks.
pub fn joined(attempt: u32, count: u64) -> String {
    (0..count).map(|number| text(attempt, number)).collect()
}

/// The command that appends a chunk, in JSON. `target` and `task_id` must need no escapes.
pub fn update(target: &str, task_id: &str, attempt: u32, number: u64) -> String {
    let (sequence, text) = (number + 1, text(attempt, number));
    format!(
        r#"{{"type":"a2a.task.update","id":{sequence},"target":"{target}","taskId":"{task_id}","attempt":{attempt},"sequence":{sequence},"append":true,"artifact":{{"artifactId":"{ARTIFACT}","parts":[{{"text":"{text}"}}]}}}}"#
    )
}

/// The text of each artifact of a task, however it is divided into parts.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ArtifactTexts(BTreeMap<String, String>);

impl ArtifactTexts {
    pub fn of(artifacts: &[Artifact]) -> Self {
        let mut texts = Self::default();
        artifacts.iter().for_each(|artifact| texts.add(artifact, true));
        texts
    }

    /// Without `append`, it replaces the artifact's text so far.
    pub fn add(&mut self, artifact: &Artifact, append: bool) {
        let text = self.0.entry(artifact.artifact_id.clone()).or_default();
        if !append {
            text.clear();
        }
        text.extend(artifact.parts.iter().filter_map(|part| part.text.as_deref()));
        // A watcher may be sent empty chunks of an artifact that was never stored.
        if text.is_empty() {
            self.discard(&artifact.artifact_id);
        }
    }

    pub fn discard(&mut self, artifact_id: &str) {
        self.0.remove(artifact_id);
    }

    /// The text of the artifact that [`update`] appends to.
    pub fn streamed(&self) -> &str {
        self.0.get(ARTIFACT).map_or("", String::as_str)
    }
}

#[cfg(test)]
pub mod tests {
    use a2a_router_protocol::{a2a::Part, command::TaskUpdate};

    use super::*;

    pub fn artifact(text: &str) -> Artifact {
        Artifact { artifact_id: ARTIFACT.to_owned(), parts: vec![Part::text(text)], ..Artifact::default() }
    }

    #[test]
    fn chunks_are_appended_replaced_and_discarded() {
        let mut texts = ArtifactTexts::default();
        for number in 0..2 {
            let update: TaskUpdate = serde_json::from_str(&update("agent", "task", 1, number)).unwrap();
            texts.add(&update.artifact.unwrap(), update.append.unwrap());
        }
        assert_eq!(texts, ArtifactTexts::of(&[artifact("1.0 1.1 ")]));
        texts.add(&artifact("1.0 "), false);
        assert_eq!(texts.streamed(), "1.0 ");
        texts.discard(ARTIFACT);
        texts.add(&artifact(""), true);
        assert_eq!(texts, ArtifactTexts::default());
    }
}
