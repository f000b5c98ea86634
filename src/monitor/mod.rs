//! What screens see: `state`, with its chat and logs. Watching never slows routing.

mod journal;
mod node_stats;
mod screens;
mod state;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use journal::{Batch, Entry, Line, RateLimit, Window};
pub use journal::{ChatKind, Content, Parties};
pub use node_stats::Overview;
use parking_lot::Mutex;
pub use screens::Display;
use screens::Screens;
use serde::{Deserialize, Serialize};

use crate::{
    access::Access,
    background,
    decision::Election,
    directory::{self, Directory},
    mesh::{Mesh, Method, PeerEvent},
    model::{
        AgentId, Code, NodeId, Timestamp,
        a2a::{Part, text_of},
        agent::Profile,
        live::MessageKind,
        task::EventKind,
        user::Identity,
    },
    queue::every,
    tasks::{Commit, Tasks},
};

const SHARING: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct Shared {
    name: String,
    chat: Batch,
    logs: Batch,
}

pub struct Monitor {
    mesh: Arc<Mesh>,
    directory: Arc<Directory>,
    access: Arc<Access>,
    election: Arc<Election>,
    names: Mutex<HashMap<NodeId, String>>,
    chat: Window,
    logs: Window,
    /// Live messages have an allowance of their own, so that they cannot use up that of everything else.
    traffic: RateLimit,
    entries: AtomicU64,
    screens: Screens,
    stats_history: Mutex<node_stats::StatsHistory>,
}

impl Monitor {
    pub fn new(
        mesh: Arc<Mesh>,
        directory: Arc<Directory>,
        access: Arc<Access>,
        election: Arc<Election>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let names = Mutex::new([(mesh.me(), directory.node_name().to_owned())].into_iter().collect());
        let (chat, logs, traffic, entries, screens, stats_history) = Default::default();
        let monitor = Arc::new(Self {
            mesh,
            directory,
            access,
            election,
            names,
            chat,
            logs,
            traffic,
            entries,
            screens,
            stats_history,
        });
        let this = monitor.clone();
        monitor.mesh.serve(Method::Journal, move |from, shared: Shared, _| {
            this.names.lock().insert(from, shared.name);
            this.chat.merge(shared.chat);
            this.logs.merge(shared.logs);
            this.screens.changed();
        });
        let this = monitor.clone();
        monitor.mesh.events.add(move |event| match *event {
            PeerEvent::Up(peer) => this.share([peer], this.chat.history(), this.logs.history()),
            PeerEvent::Down(peer) => {
                this.names.lock().remove(&peer);
                this.stats_history.lock().nodes.remove(&peer);
            }
        });
        let this = monitor.clone();
        monitor.mesh.serve(Method::NodeStats, move |from, node_stats, _| {
            _ = this.stats_history.lock().nodes.insert(from, node_stats)
        });
        let this = monitor.clone();
        monitor.directory.events.add(move |event| {
            if let directory::Event::Down(gone) = event
                && gone.connection.is_some()
            {
                this.log("agent.down", Some(gone.id()), None);
            }
            this.screens.changed();
        });
        let this = monitor.clone();
        monitor.election.changes.add(move |_| this.screens.changed());
        let this = monitor.clone();
        monitor.access.changes.add(move |()| this.screens.changed());
        let this = monitor.clone();
        tasks.on_commit(move |commit| this.note_commit(commit));
        background::spawn("chat sharing", monitor.clone().keep_sharing());
        background::spawn("state rounds", monitor.clone().keep_showing());
        background::spawn("node statistics", monitor.clone().share_stats());
        monitor
    }

    /// Logs a command, with the agent that it concerns, if that exists, and the code with which it failed.
    pub fn log(&self, command: &'static str, agent: Option<&AgentId>, code: Option<Code>) {
        if !self.logs.rate_limit.take() {
            return self.logs.skip(1);
        }
        let agent = agent.and_then(|id| self.directory.entry(id.as_str()));
        self.add_log(command, agent.as_ref().map(|agent| &*agent.profile), code);
    }

    /// Adds a line to the chat. `content` is made only if there is room for it.
    pub fn chat(
        &self,
        kind: ChatKind,
        [from, to]: [Option<&AgentId>; 2],
        parties: Parties,
        content: impl FnOnce() -> Content,
    ) {
        if self.has_room_in_chat() {
            self.add(&self.chat, Line::Chat { kind, from: from.cloned(), to: to.cloned() }, content(), parties);
        }
    }

    /// How many of `count` live messages there is room to show. The others count as skipped.
    #[inline]
    pub fn sample(&self, kind: MessageKind, count: usize) -> usize {
        if kind == MessageKind::Resource {
            return (0..count).filter(|_| self.has_room_in_chat()).count();
        }
        let shown = (0..count).take_while(|_| self.traffic.take()).count();
        if shown < count {
            self.chat.skip((count - shown) as u64);
        }
        shown
    }

    /// The same for any other line.
    pub fn has_room_in_chat(&self) -> bool {
        self.chat.rate_limit.take() || {
            self.chat.skip(1);
            false
        }
    }

    /// Shows a live message for which there was room, in the chat and in the log.
    pub fn show_message(
        &self,
        kind: MessageKind,
        who: &Identity,
        from: Option<&Profile>,
        to: Option<&Profile>,
        content: Content,
    ) {
        self.add_log(kind.name(), if kind == MessageKind::Resource { to } else { from }, None);
        self.chat_message(kind, who, from, to, content);
    }

    pub fn chat_message(
        &self,
        kind: MessageKind,
        who: &Identity,
        from: Option<&Profile>,
        to: Option<&Profile>,
        content: Content,
    ) {
        let kind = if kind == MessageKind::Resource { ChatKind::Resource } else { ChatKind::Message };
        let line = Line::Chat { kind, from: from.map(|it| it.id().clone()), to: to.map(|it| it.id().clone()) };
        self.add(&self.chat, line, content, Parties::of(Some(&who.user), from.into_iter().chain(to)));
    }

    fn add_log(&self, command: &str, agent: Option<&Profile>, code: Option<Code>) {
        let line = Line::Log { command: command.to_owned(), agent_id: agent.map(|agent| agent.id().clone()), code };
        self.add(&self.logs, line, Content::default(), Parties::of(None, agent));
    }

    fn add(&self, window: &Window, line: Line, content: Content, parties: Parties) {
        let id = format!("{}-{}", self.mesh.me(), self.entries.fetch_add(1, Relaxed));
        window.add(Entry { id, at: Timestamp::now(), node: self.directory.node_name().into(), line, content, parties });
        self.screens.changed();
    }

    /// Shows each message to a task, and each end of one, whichever edge or maintenance job it came from.
    fn note_commit(&self, commit: &Commit) {
        let task = &commit.task;
        let (agent, requester) = (Some(&task.agent.id), task.requester.as_ref().map(|requester| &requester.agent));
        for event in commit.events() {
            let (kind, ends, parts): (_, _, &[Part]) = match (&event.kind, event.status()) {
                (EventKind::Asked { message, .. }, _) => {
                    (ChatKind::Task, [requester.map(|key| &key.id), agent], &message.parts)
                }
                (_, Some(status)) if status.state.is_terminal() || status.state.is_paused() => {
                    let made = commit.events().rev().find_map(|event| match &event.kind {
                        EventKind::Artifact { artifact, .. } => Some(&artifact.parts[..]),
                        _ => None,
                    });
                    let said = status.message.as_ref().map(|message| &message.parts[..]);
                    (ChatKind::Result, [agent, requester.map(|key| &key.id)], said.or(made).unwrap_or_default())
                }
                _ => continue,
            };
            // An agent that has been removed may have been private.
            let is_private = |key| self.directory.entry_of(key).is_none_or(|entry| entry.profile.agent.is_private());
            let private = requester.into_iter().chain([&task.agent]).any(is_private);
            self.chat(kind, ends, Parties { users: vec![task.caller.clone(), task.owner.clone()], private }, || {
                let data = parts
                    .iter()
                    .find_map(|part| part.data.as_ref())
                    .filter(|_| parts.iter().all(|part| part.text.is_none()));
                let content = data.map_or_else(|| Content::text(&text_of(parts)), |data| Content::text(data.get()));
                Content { task_id: Some(task.id.clone()), state: event.status().map(|status| status.state), ..content }
            });
        }
    }

    fn share(&self, to: impl IntoIterator<Item = NodeId>, chat: Batch, logs: Batch) {
        self.mesh.tell(to, Method::Journal, &Shared { name: self.directory.node_name().to_owned(), chat, logs });
    }

    async fn keep_sharing(self: Arc<Self>) {
        let (mut ticker, mut connected) = (every(SHARING), false);
        loop {
            ticker.tick().await;
            [&self.chat.rate_limit, &self.logs.rate_limit, &self.traffic].into_iter().for_each(RateLimit::renew);
            let (chat, logs) = (self.chat.take_unshared(), self.logs.take_unshared());
            if chat.skips() || logs.skips() || std::mem::replace(&mut connected, self.mesh.bus_works()) != connected {
                self.screens.changed();
            }
            if !chat.is_empty() || !logs.is_empty() {
                self.share(self.mesh.peers(), chat, logs);
            }
        }
    }
}
