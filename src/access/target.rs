//! What someone may want to do, and to what.

use std::sync::Arc;

use crate::model::{
    UserId,
    agent::{AgentSpec, Profile},
    catalog::{Kind, Label, Service, Skill},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    /// See it in the directory, in `state`, in the registry and in advice.
    Find,
    /// Send an agent a message, a resource or a task, or download a skill.
    Call,
    /// Start an agent, or add an entry to the registry.
    Register,
    /// Speak, ask or report as an agent.
    Represent,
    /// Stop, change or remove it, or read its instruction.
    Manage,
}

impl Action {
    /// As policies and the audit trail have it.
    pub fn name(self) -> &'static str {
        ["find", "call", "register", "represent", "manage"][self as usize]
    }
}

/// As much of an agent, or of another entry, as a decision depends on.
#[derive(Debug, Clone, Copy)]
pub struct Target<'a> {
    pub kind: Kind,
    pub id: &'a str,
    pub owner: &'a UserId,
    pub private: bool,
    pub has_credentials: bool,
}

pub trait Protected {
    fn target(&self) -> Target<'_>;
}

impl Protected for Target<'_> {
    fn target(&self) -> Target<'_> {
        *self
    }
}

impl<T: Protected> Protected for Arc<T> {
    fn target(&self) -> Target<'_> {
        T::target(self)
    }
}

impl AgentSpec {
    pub fn owned_by<'a>(&'a self, owner: &'a UserId) -> Target<'a> {
        Target {
            kind: Kind::Agent,
            id: self.id.as_str(),
            owner,
            private: self.is_private(),
            has_credentials: self.credentials.is_some(),
        }
    }
}

impl Protected for Profile {
    fn target(&self) -> Target<'_> {
        self.agent.owned_by(&self.owner)
    }
}

fn labelled(kind: Kind, label: &Label) -> Target<'_> {
    Target { kind, id: &label.id, owner: &label.owner, private: label.private, has_credentials: false }
}

impl Protected for Service {
    fn target(&self) -> Target<'_> {
        Target { has_credentials: self.credentials.is_some(), ..labelled(self.kind, &self.label) }
    }
}

impl Protected for Skill {
    fn target(&self) -> Target<'_> {
        labelled(Kind::Skill, &self.label)
    }
}
