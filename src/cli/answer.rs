//! Puts a task's artifacts together from its chunks.

use crate::model::a2a::{Artifact, Part};

#[derive(Default)]
pub struct Answer {
    pub artifacts: Vec<Artifact>,
}

impl Answer {
    /// Returns the text that the chunk replaces, if it replaces an artifact.
    pub fn add(&mut self, chunk: &Artifact, append: bool) -> Option<String> {
        let Some(known) = self.artifacts.iter_mut().find(|known| known.artifact_id == chunk.artifact_id) else {
            self.artifacts.push(chunk.clone());
            return None;
        };
        if !append {
            let replaced = std::mem::replace(known, chunk.clone());
            return Some(replaced.parts.into_iter().filter_map(|part| part.text).collect());
        }
        for part in &chunk.parts {
            match (known.parts.last_mut(), &part.text) {
                (Some(Part { text: Some(text), .. }), Some(more)) if part.filename.is_none() => text.push_str(more),
                _ => known.parts.push(part.clone()),
            }
        }
        None
    }

    pub fn discard(&mut self, ids: &[String]) {
        self.artifacts.retain(|artifact| !ids.contains(&artifact.artifact_id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_that_does_not_append_replaces_the_text_so_far() {
        let chunk =
            |text: &str| Artifact { artifact_id: "a".into(), parts: vec![Part::text(text)], ..Artifact::default() };
        let mut answer = Answer::default();
        for text in ["one", "", " two"] {
            assert_eq!(answer.add(&chunk(text), true), None);
        }
        assert_eq!(answer.add(&chunk("three"), false).as_deref(), Some("one two"));
        assert_eq!(answer.artifacts, [chunk("three")]);
    }
}
