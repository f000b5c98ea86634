//! Each open task is in one queue, which one index finds. So a backlog is looked at as one thing, however long it is.

use std::{fmt, ops::Range, str::FromStr};

use crate::model::{Address, AgentKey};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TaskQueue {
    pub agent: AgentKey,
    pub place: Place,
}

/// A [`super::Stage`], with the holder's address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Ready,
    /// The same, for tasks that outlast their agent's absence.
    ReadyDurable,
    Asked(Address),
    Working(Address),
    Paused(Option<Address>),
}

impl Place {
    pub fn holder(self) -> Option<Address> {
        match self {
            Self::Ready | Self::ReadyDurable => None,
            Self::Asked(address) | Self::Working(address) => Some(address),
            Self::Paused(address) => address,
        }
    }
}

impl TaskQueue {
    /// The names of all of an agent's queues lie in this range, and no others do.
    pub fn names_of(agent: &AgentKey) -> Range<String> {
        format!("{agent}\t")..format!("{agent}\n")
    }
}

/// Words with tabs between them, which no id has.
impl fmt::Display for TaskQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match self.place {
            Place::Ready => "ready",
            Place::ReadyDurable => "durable",
            Place::Asked(_) => "asked",
            Place::Working(_) => "working",
            Place::Paused(_) => "paused",
        };
        write!(f, "{}\t{place}", self.agent)?;
        self.place.holder().map_or(Ok(()), |address| write!(f, "\t{address}"))
    }
}

impl FromStr for TaskQueue {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let mut words = name.split('\t');
        let agent = words.next().ok_or(())?.parse().map_err(drop)?;
        let place = match (words.next(), words.next().map(str::parse).transpose().map_err(drop)?) {
            (Some("ready"), None) => Place::Ready,
            (Some("durable"), None) => Place::ReadyDurable,
            (Some("asked"), Some(address)) => Place::Asked(address),
            (Some("working"), Some(address)) => Place::Working(address),
            (Some("paused"), address) => Place::Paused(address),
            _ => return Err(()),
        };
        Ok(Self { agent, place })
    }
}
