//! Agents: what they declare, what is stored, and how the directory shows them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Address, AgentId, AgentKey, UserId};

/// What an agent says about itself.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentSpec {
    pub id: AgentId,
    pub name: String,
    pub description: Option<String>,
    /// Shown only to the owner and to admins.
    pub instruction: Option<String>,
    /// The agent's own declared delay. The router never delays anything.
    pub delay_ms: Option<u32>,
    pub skills: Option<Vec<Skill>>,
    /// Further tasks wait as SUBMITTED. With `shared`, it counts per replica.
    pub max_concurrent_tasks: Option<std::num::NonZeroU32>,
    /// Other sockets that start this agent are replicas, and do not displace this one.
    pub shared: Option<bool>,
    /// Removed a minute after it goes down.
    pub ephemeral: Option<bool>,
    pub visibility: Option<Visibility>,
    /// The text of the A2A card that this profile was made from.
    pub card: Option<String>,
    /// The router itself relays to the URL in `card`, whenever the agent has no socket.
    pub remote: Option<bool>,
}

impl AgentSpec {
    pub fn named(id: AgentId, name: String) -> Self {
        let (
            description,
            instruction,
            delay_ms,
            skills,
            max_concurrent_tasks,
            shared,
            ephemeral,
            visibility,
            card,
            remote,
        ) = Default::default();
        Self {
            id,
            name,
            description,
            instruction,
            delay_ms,
            skills,
            max_concurrent_tasks,
            shared,
            ephemeral,
            visibility,
            card,
            remote,
        }
    }

    pub fn is_remote(&self) -> bool {
        self.remote == Some(true) && self.card.is_some()
    }

    /// An agent takes any media type, unless each of its skills lists those that it takes.
    pub fn accepts(&self, media_type: &str) -> bool {
        let kind = media_type.split(';').next().unwrap_or_default().trim().to_lowercase();
        let fits = |mode: &String| {
            !mode.contains('/')
                || mode == "*/*"
                || mode.strip_suffix('*').map_or(mode.eq_ignore_ascii_case(&kind), |family| kind.starts_with(family))
        };
        let takes = |skill: &Skill| skill.input_modes.is_empty() || skill.input_modes.iter().any(fits);
        self.skills.as_ref().is_none_or(|skills| skills.is_empty() || skills.iter().any(takes))
    }

    pub fn is_shared(&self) -> bool {
        self.shared == Some(true)
    }

    /// Roughly its bytes in JSON.
    pub fn size(&self) -> usize {
        let skill = |skill: &Skill| {
            let texts = [&skill.id, &skill.name, &skill.description].into_iter();
            let lists = [&skill.tags, &skill.examples, &skill.input_modes, &skill.output_modes].into_iter().flatten();
            texts.chain(lists).map(|text| text.len() + 16).sum::<usize>()
        };
        let texts = [Some(&self.name), self.description.as_ref(), self.instruction.as_ref(), self.card.as_ref()]
            .into_iter()
            .flatten();
        256 + texts.map(String::len).sum::<usize>() + self.skills.iter().flatten().map(skill).sum::<usize>()
    }

    pub fn is_private(&self) -> bool {
        self.visibility == Some(Visibility::Private)
    }
}

/// A skill, as in an A2A card.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Skill {
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub input_modes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output_modes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Visibility {
    Public,
    Private,
}

/// A registered agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub agent: AgentSpec,
    pub owner: UserId,
    /// From the store's counter, at the latest `agent.start`. Of two profiles, the higher wins.
    pub generation: u64,
    /// The generation of its first `agent.start`.
    pub incarnation: u64,
}

impl Profile {
    pub fn id(&self) -> &AgentId {
        &self.agent.id
    }

    pub fn key(&self) -> AgentKey {
        AgentKey { id: self.id().clone(), incarnation: self.incarnation }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Online,
    Down,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Activity {
    #[default]
    #[serde(rename = "idle")]
    Idle,
    #[serde(rename = "recibiendo")]
    Receiving,
    #[serde(rename = "procesando")]
    Processing,
    #[serde(rename = "enviando")]
    Reporting,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DirectoryMode {
    /// Every registered agent.
    #[default]
    Available,
    /// Those on a live socket.
    Connected,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DirectoryEntry {
    pub agent_id: AgentId,
    pub name: String,
    pub description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skills: Option<Vec<Skill>>,
    pub delay_ms: u32,
    pub status: Status,
    pub activity: Activity,
    pub connection_id: Option<Address>,
    pub node: Option<std::sync::Arc<str>>,
    /// For a shared agent, how many replicas are online.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<usize>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DirectoryPage {
    pub mode: DirectoryMode,
    pub agents: Vec<DirectoryEntry>,
    pub total: usize,
    pub next_cursor: Option<String>,
}
