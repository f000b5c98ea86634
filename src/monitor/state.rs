//! The `state` document, as one viewer may see it.

use serde::Serialize;

use super::{
    Monitor,
    journal::{Content, Entry, Line},
};
use crate::{
    access::{Action, Viewer},
    model::{
        AgentId, DECISION_ADDRESS, DECISION_AGENT, Timestamp,
        agent::{DirectoryEntry, DirectoryMode},
        json,
    },
};

#[derive(Serialize)]
#[serde(tag = "type", rename = "state", rename_all = "camelCase")]
struct State<'a> {
    node: &'a str,
    channel: Channel,
    decision_agent: DecisionAgent,
    directory: Lists,
    messages: Vec<Shown<'a>>,
    logs: Vec<Shown<'a>>,
    skipped: Skipped,
}

#[derive(Serialize)]
struct Channel {
    connected: bool,
}

#[derive(Serialize)]
struct DecisionAgent {
    address: &'static str,
    node: Option<String>,
}

#[derive(Serialize)]
struct Lists {
    available: Vec<DirectoryEntry>,
    connected: Vec<DirectoryEntry>,
    totals: Totals,
}

#[derive(Serialize)]
struct Totals {
    available: usize,
    connected: usize,
}

#[derive(Serialize)]
struct Skipped {
    messages: u64,
    logs: u64,
}

#[derive(Serialize)]
struct Shown<'a> {
    id: &'a str,
    at: Timestamp,
    node: &'a str,
    #[serde(flatten)]
    line: &'a Line,
    #[serde(flatten)]
    content: Option<&'a Content>,
}

impl Monitor {
    pub fn state(&self, viewer: Viewer) -> String {
        let [(available, all), (connected, online)] =
            [DirectoryMode::Available, DirectoryMode::Connected].map(|mode| self.directory.overview(viewer, mode));
        let (messages, logs) = (self.chat.entries(), self.logs.entries());
        json::encode(&State {
            node: self.directory.node_name(),
            channel: Channel { connected: self.mesh.bus_works() },
            decision_agent: DecisionAgent {
                address: DECISION_ADDRESS,
                node: self.election.leader().and_then(|leader| self.names.lock().get(&leader).cloned()),
            },
            directory: Lists { available, connected, totals: Totals { available: all, connected: online } },
            messages: messages.iter().filter_map(|entry| self.shown(viewer, entry)).collect(),
            logs: logs.iter().filter_map(|entry| self.shown(viewer, entry)).collect(),
            skipped: Skipped { messages: self.chat.skipped(), logs: self.logs.skipped() },
        })
    }

    fn shown<'a>(&self, viewer: Viewer, entry: &'a Entry) -> Option<Shown<'a>> {
        let Entry { id, at, node, line, content, parties } = entry;
        let content = self.access.may_read(viewer, &parties.users).then_some(content);
        // An agent may have been hidden since, and one that has been removed may have been hidden by a policy.
        let is_found = |id: &AgentId| match self.directory.entry(id.as_str()) {
            Some(agent) => self.access.allows(viewer, Action::Find, &agent.profile),
            None => id.as_str() == DECISION_AGENT || !self.access.has_policies_on_finding(),
        };
        let agents = match line {
            Line::Chat { from, to, .. } => [from, to],
            Line::Log { agent_id, .. } => [agent_id, &None],
        };
        (content.is_some() || (!parties.private && agents.into_iter().flatten().all(is_found))).then_some(Shown {
            id,
            at: *at,
            node,
            line,
            content,
        })
    }
}
