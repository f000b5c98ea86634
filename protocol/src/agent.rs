//! Agents: what they declare, and how the directory shows them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Address, AgentId};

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
    /// Where the router reads the card of a remote agent again.
    pub card_url: Option<String>,
    /// What the router shows to a remote agent. Only the router can make this.
    #[schemars(skip)]
    pub credentials: Option<Box<Sealed>>,
}

impl AgentSpec {
    pub fn named(id: AgentId, name: String) -> Self {
        Self {
            id,
            name,
            description: None,
            instruction: None,
            delay_ms: None,
            skills: None,
            max_concurrent_tasks: None,
            shared: None,
            ephemeral: None,
            visibility: None,
            card: None,
            remote: None,
            card_url: None,
            credentials: None,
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

    /// Its description, or else its name.
    pub fn described(&self) -> &str {
        self.description.as_ref().filter(|text| !text.trim().is_empty()).unwrap_or(&self.name)
    }

    /// Its skills with all that a card requires of them. An agent that lists none is itself one.
    pub fn complete_skills(&self) -> Vec<Skill> {
        let (id, name, description) = (self.id.to_string(), self.name.clone(), self.described().to_owned());
        let implied = [Skill { id, name, description, ..Skill::default() }];
        let filled = |text: &str, usual: &str| if text.trim().is_empty() { usual } else { text }.to_owned();
        let mut ids = std::collections::HashSet::new();
        let complete = |(skill, number): (&Skill, u32)| {
            let mut id = filled(&skill.id, &format!("skill-{number}"));
            while !ids.insert(id.clone()) {
                id = format!("{id}-{number}");
            }
            let name = filled(&skill.name, &id);
            let tags = if skill.tags.is_empty() { vec![name.to_lowercase()] } else { skill.tags.clone() };
            Skill { description: filled(&skill.description, &name), id, name, tags, ..skill.clone() }
        };
        self.skills
            .as_deref()
            .filter(|skills| !skills.is_empty())
            .unwrap_or(&implied)
            .iter()
            .zip(1..)
            .map(complete)
            .collect()
    }

    pub fn is_shared(&self) -> bool {
        self.shared == Some(true)
    }

    /// The bytes that it takes to keep: all its texts, and something for each.
    pub fn size(&self) -> usize {
        256 + self.text_bytes()
    }

    /// Its [`size`](Self::size), less the part that every agent has.
    pub fn text_bytes(&self) -> usize {
        let text = |text: &String| text.len() + 16;
        let skill = |skill: &Skill| {
            let lists = [&skill.tags, &skill.examples, &skill.input_modes, &skill.output_modes].into_iter().flatten();
            [&skill.id, &skill.name, &skill.description].into_iter().chain(lists).map(text).sum::<usize>()
        };
        let given = [&self.description, &self.instruction, &self.card, &self.card_url].into_iter().flatten();
        let sealed = self.credentials.iter().flat_map(|sealed| [&sealed.kind, &sealed.origin, &sealed.secret]);
        let texts = given.chain(sealed).chain([&self.name]).map(String::len).sum::<usize>();
        texts + self.skills.iter().flatten().map(skill).sum::<usize>()
    }

    pub fn is_private(&self) -> bool {
        self.visibility == Some(Visibility::Private)
    }
}

/// Credentials as the router stores them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sealed {
    pub kind: String,
    pub origin: String,
    /// A nonce and the encrypted secret, in base64.
    pub secret: String,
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

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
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

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DirectoryPage {
    pub mode: DirectoryMode,
    pub agents: Vec<DirectoryEntry>,
    pub total: usize,
    pub next_cursor: Option<String>,
}
