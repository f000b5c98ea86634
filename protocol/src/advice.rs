//! What the Decision Agent answers.

use serde::{Deserialize, Serialize};

use super::{
    Address, AgentId,
    agent::{Activity, Status},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Advice {
    pub node: String,
    pub ranker: Ranker,
    /// The agents that together cover the project. Empty when nobody fits.
    pub team: Vec<AgentId>,
    /// The parts of the project that nobody covers.
    pub uncovered: Vec<String>,
    /// How many entries have no vector yet, and so are ranked by keywords alone.
    pub pending: usize,
    pub ranking: Vec<Candidate>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Ranker {
    /// By meaning and keywords.
    Hybrid,
    /// By keywords alone, while no model is loaded.
    Lexical,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    pub agent_id: AgentId,
    pub score: f64,
    pub reason: String,
    /// For a member of the team, its parts of the project.
    #[serde(default)]
    pub covers: Vec<String>,
    pub status: Status,
    pub activity: Activity,
    pub connection_id: Option<Address>,
}

impl Advice {
    /// The advice in a sentence or two, for chat and for direct messages.
    pub fn summary(&self) -> String {
        let team: Vec<_> = self.team.iter().map(AgentId::as_str).collect();
        match (team.is_empty(), self.uncovered.is_empty()) {
            (true, _) => "No registered agent fits this project.".to_owned(),
            (false, true) => format!("Recommended team: {}.", team.join(", ")),
            (false, false) => {
                format!("Recommended team: {}. Not covered: {}.", team.join(", "), self.uncovered.join("; "))
            }
        }
    }
}
