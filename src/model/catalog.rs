//! What the registry lists besides agents, as it is stored: MCP servers, endpoints and skills.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use super::{
    Code, Error, Result, Timestamp, UserId,
    a2a::Binding,
    json::{self, Json},
    limits,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Agent,
    McpServer,
    Endpoint,
    Skill,
    // Policies and the audit trail know topics, but the registry does not list them.
    #[serde(skip)]
    Topic,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Agent, Self::McpServer, Self::Endpoint, Self::Skill];

    /// Its part of a resource name.
    pub fn collection(self) -> &'static str {
        ["agents", "mcpServers", "endpoints", "skills", "topics"][self as usize]
    }

    /// The error for an id that names nothing of this kind.
    pub fn unknown(self, id: &str) -> Error {
        match (self, super::excerpt(id, 128)) {
            (Self::Agent, id) => Error::unknown_agent(id),
            (kind, id) => Code::NotFound.because(format!("there is no {} `{id}`", kind.noun())),
        }
    }

    pub fn noun(self) -> &'static str {
        ["agent", "MCP server", "endpoint", "skill", "topic"][self as usize]
    }
}

/// Names one entry of the registry. Keys sort by id.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub id: Arc<str>,
    pub kind: Kind,
}

impl Key {
    pub fn new(kind: Kind, id: &str) -> Self {
        Self { id: id.into(), kind }
    }
}

/// What services and skills have in common.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Label {
    pub id: String,
    /// Tells it from an earlier entry with the same id.
    pub uid: Uuid,
    pub owner: UserId,
    pub private: bool,
    pub display_name: Option<String>,
    pub description: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Label {
    pub fn new(id: &str, owner: &UserId) -> Self {
        let now = Timestamp::now();
        Self {
            id: id.to_owned(),
            uid: Uuid::new_v4(),
            owner: owner.clone(),
            private: false,
            display_name: None,
            description: None,
            created_at: now,
            updated_at: now,
        }
    }
}

/// An MCP server or an endpoint.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    pub label: Label,
    pub kind: Kind,
    pub interfaces: Vec<Interface>,
    /// As in the result of `tools/list`.
    pub tools: Option<Vec<Json>>,
    /// Whether the tools are read from the server itself.
    pub live: bool,
    pub credentials: Option<Box<super::credentials::Sealed>>,
    /// Whether this copy has only the outline of each tool. Such a copy must never be written back.
    #[serde(skip)]
    pub is_abridged: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Interface {
    pub url: String,
    #[serde(default, alias = "protocol_binding")]
    pub protocol_binding: Binding,
}

/// As much of a tool as search needs.
#[skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub title: Option<String>,
    pub description: Option<String>,
}

impl Service {
    pub fn name(&self) -> &str {
        self.label.display_name.as_deref().unwrap_or(&self.label.id)
    }

    /// With only what search needs of a large tool list.
    pub fn abridged(mut self) -> Self {
        if self.tools.iter().flatten().map(|tool| tool.get().len()).sum::<usize>() > super::agent::ABRIDGED_PAST_BYTES {
            self.tools = Some(self.tools().map(|(tool, _)| Json::of(&tool)).collect());
            self.is_abridged = true;
        }
        self
    }

    pub fn tools(&self) -> impl Iterator<Item = (Tool, &Json)> {
        self.tools.iter().flatten().filter_map(|tool| Some((serde_json::from_str(tool.get()).ok()?, tool)))
    }
}

/// The tools of a `tools/list` result, of the JSON-RPC answer around one, or of a bare list.
pub fn read_tools(text: &str, field: &str) -> Result<Vec<Json>> {
    #[derive(Deserialize)]
    struct Listed {
        tools: Option<Vec<Json>>,
        result: Option<Json>,
    }
    if text.len() > limits::TOOLS_BYTES {
        return Err(Code::TooLarge.because(format!("a tool list is at most {} bytes", limits::TOOLS_BYTES)));
    }
    let (tools, field): (Vec<Json>, _) = match json::is_array(text) {
        true => (json::parse(text, field)?, field.to_owned()),
        false => match json::parse(text, field)? {
            Listed { tools: Some(tools), .. } => (tools, format!("{field}.tools")),
            Listed { result: Some(result), .. } => return read_tools(result.get(), &format!("{field}.result")),
            _ => return Err(Error::field(format!("{field}.tools"), "is missing")),
        },
    };
    let mut names = foldhash::HashSet::default();
    for (index, tool) in tools.iter().enumerate() {
        let field = format!("{field}[{index}]");
        let Tool { name, .. } = json::parse(if json::is_array(tool.get()) { "0" } else { tool.get() }, &field)?;
        if name.is_empty() || !names.insert(name) {
            return Err(Error::field(format!("{field}.name"), "is empty, or is that of an earlier tool"));
        }
    }
    Ok(tools)
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Skill {
    pub label: Label,
    pub state: SkillState,
    pub default_revision: Option<String>,
    /// Oldest first.
    pub revisions: Vec<Revision>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SkillState {
    #[serde(rename = "TARGET_STATE_DRAFT")]
    Draft,
    #[serde(rename = "TARGET_STATE_ACTIVE")]
    Active,
    #[serde(rename = "TARGET_STATE_DISABLED")]
    Disabled,
    #[serde(rename = "TARGET_STATE_DEPRECATED")]
    Deprecated,
    #[serde(rename = "TARGET_STATE_DECOMMISSIONED")]
    Decommissioned,
}

impl SkillState {
    pub fn word(self) -> &'static str {
        ["DRAFT", "ACTIVE", "DISABLED", "DEPRECATED", "DECOMMISSIONED"][self as usize]
    }

    /// Whether others than its owner may download it, and find it in a ranked search.
    pub fn is_served(self) -> bool {
        matches!(self, Self::Active | Self::Deprecated)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub id: String,
    pub uid: Uuid,
    pub sha256: String,
    pub bytes: usize,
    pub frontmatter: Frontmatter,
    pub warnings: Vec<String>,
    pub created_at: Timestamp,
}

/// The head of a SKILL.md.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Frontmatter {
    pub name: String,
    pub description: String,
    pub license: Option<String>,
    pub compatibility: Option<String>,
    pub metadata: Option<BTreeMap<String, String>>,
}

impl Skill {
    pub fn revision(&self, id: &str) -> Option<&Revision> {
        self.revisions.iter().find(|revision| revision.id == id)
    }

    pub fn frontmatter(&self) -> Option<&Frontmatter> {
        Some(&self.revision(self.default_revision.as_ref()?)?.frontmatter)
    }

    pub fn name(&self) -> &str {
        let own = self.frontmatter().map_or(&self.label.id, |head| &head.name);
        self.label.display_name.as_ref().unwrap_or(own)
    }

    pub fn description(&self) -> &str {
        self.label.description.as_ref().or(self.frontmatter().map(|head| &head.description)).map_or("", String::as_str)
    }
}

/// The rule for a skill's name, its id and a revision's id.
pub fn check_slug(text: &str, field: &str) -> Result<()> {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
    if text.len() <= 64 && text.split('-').all(is_word) {
        return Ok(());
    }
    Err(Error::field(field, "must be 1 to 64 lower-case letters, digits and single hyphens, with no hyphen at an end"))
}

/// Why a card or a tool list could not be read again from its URL.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RefreshFailure {
    pub error: String,
    pub since: Timestamp,
}
