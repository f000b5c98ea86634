//! A2A 1.0's messages, artifacts and tasks, in its JSON.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use super::{
    Error, Result, TaskId, Timestamp,
    json::{self, Json},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaskState {
    #[serde(rename = "TASK_STATE_SUBMITTED")]
    Submitted,
    #[serde(rename = "TASK_STATE_WORKING")]
    Working,
    #[serde(rename = "TASK_STATE_INPUT_REQUIRED")]
    InputRequired,
    #[serde(rename = "TASK_STATE_AUTH_REQUIRED")]
    AuthRequired,
    #[serde(rename = "TASK_STATE_COMPLETED")]
    Completed,
    #[serde(rename = "TASK_STATE_FAILED")]
    Failed,
    #[serde(rename = "TASK_STATE_CANCELED")]
    Canceled,
    #[serde(rename = "TASK_STATE_REJECTED")]
    Rejected,
}

impl TaskState {
    /// Whether nothing more happens until the caller acts, if ever.
    pub fn is_settled(self) -> bool {
        self.is_terminal() || self.is_paused()
    }

    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    /// Like `completed`.
    pub fn word(self) -> String {
        self.name().trim_start_matches("TASK_STATE_").to_lowercase()
    }

    pub fn name(self) -> String {
        Json::of(&self).as_text().unwrap_or_default()
    }

    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    pub fn is_paused(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Role {
    #[serde(rename = "ROLE_USER")]
    User,
    #[default]
    #[serde(rename = "ROLE_AGENT")]
    Agent,
}

/// Exactly one of `text`, `raw` (base64), `url` and `data` is set.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    pub text: Option<String>,
    pub raw: Option<String>,
    pub url: Option<String>,
    #[serde(default, deserialize_with = "json::nullable")]
    pub data: Option<Json>,
    pub filename: Option<String>,
    #[serde(alias = "media_type")]
    pub media_type: Option<String>,
    pub metadata: Option<Json>,
}

impl Part {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::default() }
    }

    /// A text part for a JSON string, and a data part for any other value.
    pub fn value(value: Json) -> Self {
        value.as_text().map_or_else(|| Self { data: Some(value), ..Self::default() }, Self::text)
    }

    pub fn size(&self) -> usize {
        let texts = [&self.text, &self.raw, &self.url, &self.filename, &self.media_type];
        let values = [&self.data, &self.metadata];
        32 + texts.into_iter().flatten().map(String::len).sum::<usize>()
            + values.into_iter().flatten().map(|value| value.get().len()).sum::<usize>()
    }
}

/// `field` is where the parts stand in the request.
pub fn check_parts(parts: &[Part], field: &str) -> Result<()> {
    if parts.is_empty() {
        return Err(Error::field(field, "needs at least one part"));
    }
    let contents = |part: &Part| [part.text.is_some(), part.raw.is_some(), part.url.is_some(), part.data.is_some()];
    // Some readers would take such a file for an empty one.
    let is_base64 = |raw: &String| {
        raw.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'+' | b'/' | b'-' | b'_' | b'=' | b'\r' | b'\n'))
    };
    for (index, part) in parts.iter().enumerate() {
        if contents(part).into_iter().filter(|set| *set).count() != 1 {
            return Err(Error::field(format!("{field}[{index}]"), "needs exactly one of text, raw, url and data"));
        } else if !part.raw.as_ref().is_none_or(is_base64) {
            return Err(Error::field(format!("{field}[{index}].raw"), "is not base64"));
        }
    }
    Ok(())
}

/// The text parts, a line each.
pub fn text_of(parts: &[Part]) -> String {
    parts.iter().filter_map(|part| part.text.as_deref()).collect::<Vec<_>>().join("\n")
}

pub fn new_id() -> String {
    Uuid::new_v4().to_string()
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    #[serde(default, alias = "message_id")]
    pub message_id: String,
    #[serde(alias = "context_id")]
    pub context_id: Option<String>,
    #[serde(alias = "task_id")]
    pub task_id: Option<String>,
    #[serde(default)]
    pub role: Role,
    #[serde(default)]
    pub parts: Vec<Part>,
    pub metadata: Option<Json>,
    pub extensions: Option<Vec<String>>,
    pub reference_task_ids: Option<Vec<String>>,
}

fn size(parts: &[Part], metadata: Option<&Json>, texts: impl Iterator<Item = impl AsRef<str>>) -> usize {
    let texts = texts.map(|text| text.as_ref().len()).sum::<usize>();
    texts + parts.iter().map(Part::size).sum::<usize>() + metadata.map_or(0, |metadata| metadata.get().len())
}

impl Message {
    /// As much of its text as a list or a progress report shows.
    pub fn opening(&self) -> String {
        super::excerpt(&text_of(&self.parts), super::limits::STATE_TEXT_CHARS).to_owned()
    }

    /// Roughly its bytes in JSON.
    pub fn size(&self) -> usize {
        let lists = self.extensions.iter().chain(&self.reference_task_ids).flatten();
        size(&self.parts, self.metadata.as_ref(), lists.chain([&self.message_id]))
    }

    pub fn text(role: Role, text: impl Into<String>) -> Self {
        Self { message_id: new_id(), role, parts: vec![Part::text(text)], ..Self::default() }
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    #[serde(default)]
    pub artifact_id: String,
    pub name: Option<String>,
    pub description: Option<String>,
    #[serde(default)]
    pub parts: Vec<Part>,
    pub metadata: Option<Json>,
    pub extensions: Option<Vec<String>>,
}

impl Artifact {
    /// Roughly its bytes in JSON.
    pub fn size(&self) -> usize {
        let texts = self.name.iter().chain(&self.description).chain(self.extensions.iter().flatten());
        size(&self.parts, self.metadata.as_ref(), texts.chain([&self.artifact_id]))
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaskStatus {
    pub state: TaskState,
    pub message: Option<Message>,
    /// Other agents write times in many ways, and none of them is worth failing a task for.
    #[serde(default, deserialize_with = "serde_with::As::<serde_with::DefaultOnError>::deserialize")]
    #[schemars(with = "Option<Timestamp>")]
    pub timestamp: Option<Timestamp>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub id: TaskId,
    #[serde(default)]
    pub context_id: String,
    pub status: TaskStatus,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Message>,
    pub metadata: Option<Json>,
}

impl Task {
    /// Keeps only the `latest` messages of its history.
    pub fn with_history(mut self, latest: Option<usize>) -> Self {
        self.history.drain(..self.history.len().saturating_sub(latest.unwrap_or(usize::MAX)));
        self
    }

    /// The text of its artifacts, a line each, or else what its status says.
    pub fn text(&self) -> Option<String> {
        let mut all = String::new();
        for artifact in &self.artifacts {
            let texts = || artifact.parts.iter().filter_map(|part| part.text.as_deref());
            let bytes: usize = texts().map(str::len).sum();
            all.reserve_exact(bytes + 1);
            all.extend((bytes > 0 && !all.is_empty()).then_some("\n").into_iter().chain(texts()));
        }
        if all.is_empty() { self.said() } else { Some(all) }
    }

    pub fn said(&self) -> Option<String> {
        self.status.message.as_ref().map(|message| text_of(&message.parts)).filter(|text| !text.is_empty())
    }
}
