//! Agents: what they declare, and what is stored.

pub use a2a_router_protocol::agent::*;
use serde::{Deserialize, Serialize};

use super::{AgentId, AgentKey, Timestamp, UserId};

/// A registered agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    pub agent: AgentSpec,
    pub owner: UserId,
    /// From the store's counter, at the latest `agent.start`. Of two profiles, the higher wins.
    pub generation: u64,
    /// The generation of its first `agent.start`.
    pub incarnation: u64,
    #[serde(default)]
    pub created_at: Timestamp,
    #[serde(default)]
    pub started_at: Timestamp,
}

impl Profile {
    /// As of a first registration.
    pub fn new(agent: AgentSpec, owner: UserId, generation: u64) -> Self {
        let now = Timestamp::now();
        Self { agent, owner, generation, incarnation: generation, created_at: now, started_at: now }
    }

    pub fn id(&self) -> &AgentId {
        &self.agent.id
    }

    pub fn key(&self) -> AgentKey {
        AgentKey { id: self.id().clone(), incarnation: self.incarnation }
    }
}
