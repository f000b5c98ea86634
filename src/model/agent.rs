//! Agents: what they declare, and what is stored.

pub use a2a_router_protocol::agent::*;
use serde::{Deserialize, Serialize};

use super::{AgentId, AgentKey, Timestamp, UserId, a2a::Card, excerpt};

/// A card, an instruction or a tool list past this size is kept whole only in the store.
pub const ABRIDGED_PAST_BYTES: usize = 4 << 10;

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
    /// How much this copy lacks of what is stored. One that lacks anything must never be written back.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted_bytes: usize,
}

fn is_zero(bytes: &usize) -> bool {
    *bytes == 0
}

impl Profile {
    /// As of a first registration.
    pub fn new(agent: AgentSpec, owner: UserId, generation: u64) -> Self {
        let now = Timestamp::now();
        Self { agent, owner, generation, incarnation: generation, created_at: now, started_at: now, omitted_bytes: 0 }
    }

    /// With only what routing and search need: the outline of a large card, and the beginning of a long instruction.
    pub fn abridged(mut self) -> Self {
        let before = self.agent.size();
        if let Some(card) = self.agent.card.as_mut().filter(|card| card.len() > ABRIDGED_PAST_BYTES) {
            *card = Card::outline(card);
        }
        if let Some(text) = self.agent.instruction.as_mut().filter(|text| text.len() > ABRIDGED_PAST_BYTES) {
            *text = excerpt(text, ABRIDGED_PAST_BYTES / 4).to_owned();
        }
        self.omitted_bytes += before.saturating_sub(self.agent.size());
        self
    }

    /// What it counts for in its owner's quota of bytes. The part that every profile has is left to the quota of agents.
    pub fn stored_bytes(&self) -> usize {
        self.agent.text_bytes() + self.omitted_bytes
    }

    pub fn id(&self) -> &AgentId {
        &self.agent.id
    }

    pub fn key(&self) -> AgentKey {
        AgentKey { id: self.id().clone(), incarnation: self.incarnation }
    }
}
