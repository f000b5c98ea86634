//! What someone may want to do, and to what.

use std::sync::{Arc, LazyLock};

use crate::model::{
    UserId,
    agent::{AgentSpec, Profile},
    catalog::{Kind, Label, Service, Skill},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    /// See it in the directory, in `state`, in the registry and in advice.
    Find,
    /// Send an agent a message, a resource or a task, publish to a topic, or download a skill.
    Call,
    /// Start an agent, or add an entry to the registry.
    Register,
    /// Speak, ask or report as an agent.
    Represent,
    /// Stop, change or remove it, or read its instruction.
    Manage,
    /// Get what is published to a topic.
    Subscribe,
}

impl Action {
    /// As policies and the audit trail have it.
    pub fn name(self) -> &'static str {
        ["find", "call", "register", "represent", "manage", "subscribe"][self as usize]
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

impl<'a> Target<'a> {
    pub fn agent(agent: &'a AgentSpec, owner: &'a UserId) -> Self {
        let (private, has_credentials) = (agent.is_private(), agent.credentials.is_some());
        Self { kind: Kind::Agent, id: agent.id.as_str(), owner, private, has_credentials }
    }

    /// A topic belongs to no user.
    pub fn topic(name: &'a str) -> Self {
        static ROUTER: LazyLock<UserId> = LazyLock::new(|| "server://router".parse().expect("a user id"));
        Self { kind: Kind::Topic, id: name, owner: &ROUTER, private: false, has_credentials: false }
    }
}

impl Protected for Profile {
    fn target(&self) -> Target<'_> {
        Target::agent(&self.agent, &self.owner)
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
