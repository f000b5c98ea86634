//! Chat and logs: a window on recent traffic, which counts what it skips. Nodes share theirs in periodic batches.

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::model::{AgentId, Code, TaskId, Timestamp, UserId, a2a::TaskState, agent::Profile, excerpt, limits};

/// How many entries a node takes in a burst, and then in each round.
const BURST: i64 = limits::STATE_ITEMS as i64;
const PER_ROUND: i64 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChatKind {
    Message,
    Resource,
    Task,
    Result,
    Advice,
    Note,
}

/// What only the users at either end, and admins, may read.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Content {
    pub text: Option<String>,
    pub truncated: Option<bool>,
    /// A resource's name.
    pub name: Option<String>,
    pub task_id: Option<TaskId>,
    pub state: Option<TaskState>,
}

impl Content {
    pub fn text(text: &str) -> Self {
        let shown = excerpt(text, limits::STATE_TEXT_CHARS);
        Self { text: Some(shown.to_owned()), truncated: (shown.len() < text.len()).then_some(true), ..Self::default() }
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Line {
    Chat {
        kind: ChatKind,
        from: Option<AgentId>,
        to: Option<AgentId>,
    },
    /// It holds only ids, commands and codes, since anyone may read it.
    #[serde(rename_all = "camelCase")]
    Log {
        command: String,
        agent_id: Option<AgentId>,
        code: Option<Code>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    pub at: Timestamp,
    pub node: Arc<str>,
    pub line: Line,
    pub content: Content,
    pub parties: Parties,
}

/// Whom an entry concerns.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Parties {
    pub users: Vec<UserId>,
    /// Whether a private agent is among them, so that nobody else may see the entry at all.
    pub private: bool,
}

impl Parties {
    pub fn of<'a>(user: Option<&UserId>, agents: impl IntoIterator<Item = &'a Profile>) -> Self {
        let mut parties = Self { users: user.into_iter().cloned().collect(), private: false };
        for agent in agents {
            parties.users.push(agent.owner.clone());
            parties.private |= agent.agent.is_private();
        }
        parties
    }
}

/// What one node tells the others of one window.
#[derive(Default, Serialize, Deserialize)]
pub struct Batch {
    entries: Vec<Arc<Entry>>,
    skipped: u64,
}

impl Batch {
    pub fn skips(&self) -> bool {
        self.skipped > 0
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && !self.skips()
    }
}

/// A right to add entries, which keeps their cost small however much traffic there is.
pub struct RateLimit(AtomicI64);

impl Default for RateLimit {
    fn default() -> Self {
        Self(AtomicI64::new(BURST))
    }
}

impl RateLimit {
    pub fn take(&self) -> bool {
        self.0.load(Relaxed) > 0 && self.0.fetch_sub(1, Relaxed) > 0
    }

    pub fn renew(&self) {
        self.0.store((self.0.load(Relaxed) + PER_ROUND).min(BURST), Relaxed);
    }
}

#[derive(Default)]
pub struct Window {
    pub rate_limit: RateLimit,
    /// Oldest first.
    entries: Mutex<VecDeque<Arc<Entry>>>,
    skipped: AtomicU64,
    unshared: Mutex<Vec<Arc<Entry>>>,
    unshared_skips: AtomicU64,
}

impl Window {
    pub fn add(&self, entry: Entry) {
        let entry = Arc::new(entry);
        self.unshared.lock().push(entry.clone());
        self.merge(Batch { entries: vec![entry], skipped: 0 });
    }

    pub fn skip(&self, count: u64) {
        self.unshared_skips.fetch_add(count, Relaxed);
    }

    pub fn take_unshared(&self) -> Batch {
        let skipped = self.unshared_skips.swap(0, Relaxed);
        self.skipped.fetch_add(skipped, Relaxed);
        Batch { entries: mem::take(&mut self.unshared.lock()), skipped }
    }

    pub fn merge(&self, batch: Batch) {
        self.skipped.fetch_add(batch.skipped, Relaxed);
        let mut entries = self.entries.lock();
        for entry in batch.entries {
            let place = entries.partition_point(|other| other.at <= entry.at);
            if !entries.range(..place).rev().take_while(|other| other.at == entry.at).any(|other| other.id == entry.id)
            {
                entries.insert(place, entry);
            }
            if entries.len() > limits::STATE_ITEMS {
                entries.pop_front();
            }
        }
    }

    /// Everything, for a node that has just come up.
    pub fn history(&self) -> Batch {
        Batch { entries: self.entries(), skipped: 0 }
    }

    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.entries.lock().iter().cloned().collect()
    }

    pub fn skipped(&self) -> u64 {
        self.skipped.load(Relaxed)
    }
}
