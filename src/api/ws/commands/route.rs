//! From a direct message's sender and recipient to their presences. A socket keeps its last route, since its next
//! message most often takes the same.

use std::sync::Arc;

use crate::{
    access::{Action, Permit},
    api::ws::session::Session,
    bridge::Bundle,
    directory::Presence,
    model::{
        AgentId, Code, DECISION_ADDRESS, DECISION_AGENT, Error, Result,
        command::Direct,
        excerpt,
        frame::{DirectFrame, Undelivered},
        json::RawText,
        user::Identity,
    },
};

/// The most that is kept of a name, or of a frame around its text.
const KEPT: usize = 512;

/// How a message names its recipient.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum To<'a> {
    Address(&'a str),
    Id(&'a str),
}

impl<'a> To<'a> {
    pub fn of(direct: &'a Direct) -> Result<Self> {
        match (&direct.to_address, &direct.to) {
            (Some(_), Some(_)) => Err(Error::field("to", "cannot come with a `toAddress`")),
            (Some(address), None) => Ok(Self::Address(&address.0)),
            (None, Some(id)) => Ok(Self::Id(&id.0)),
            (None, None) => Err(Error::field("toAddress", "is missing, and so is `to`")),
        }
    }

    pub fn is_decision_agent(self) -> bool {
        matches!(self, Self::Address(DECISION_ADDRESS) | Self::Id(DECISION_AGENT))
    }

    /// Whoever may call it.
    pub fn agent(self, session: &Session) -> Option<AgentId> {
        match self {
            Self::Address(address) => Some(session.services().directory.at(address.parse().ok()?)?.id().clone()),
            Self::Id(id) => id.parse().ok(),
        }
    }

    /// The recipient, if `who` may write to it.
    pub fn resolve(self, session: &Session, who: &Identity) -> Result<Arc<Presence>> {
        let services = session.services();
        match self {
            Self::Address(address) => services.live.resolve(who, address),
            Self::Id(id) => services.directory.find(who, Action::Call, id)?.least_busy(session.outbox.id).cloned(),
        }
    }
}

pub(super) struct Ends {
    pub from: Arc<Presence>,
    pub to: Arc<Presence>,
    pub permit: Permit,
}

pub(super) struct Route {
    pub session: Arc<Session>,
    from: Box<str>,
    to: Box<str>,
    by_address: bool,
    pub ends: Result<Ends>,
    /// Of the rules that it was judged by.
    rules_version: u64,
    /// What each of its bundles starts from.
    pub empty: Bundle,
}

impl Route {
    pub fn new(session: &Arc<Session>, from: &str, to: To, sender: Result<Arc<Presence>>) -> Arc<Self> {
        let access = &session.services().access;
        let rules_version = access.rules_version();
        let ends = sender.and_then(|from| {
            let who = session.who()?.through(Some(from.id()));
            let to = to.resolve(session, &who)?;
            Ok(Ends { permit: access.clear(&who, to.id(), true), from, to })
        });
        let bundle = |Ends { from, to, .. }: &Ends| {
            Bundle::new(Some(from), to.address, &DirectFrame::opening(from.id().as_str(), from.address, to.id()))
        };
        let empty = ends.as_ref().map(bundle).unwrap_or_default();
        let (To::Address(name) | To::Id(name), by_address) = (to, matches!(to, To::Address(_)));
        let [from, to] = [from, name].map(|name| excerpt(name, KEPT).into());
        Arc::new(Self { session: session.clone(), from, to, by_address, ends, rules_version, empty })
    }

    fn to(&self) -> To<'_> {
        if self.by_address { To::Address(&self.to) } else { To::Id(&self.to) }
    }

    pub fn is_between(&self, from: &str, to: To) -> bool {
        self.to() == to && *self.from == *from
    }

    /// Whether resolving it again would give the same, and a message need not wait for its turn.
    pub fn is_clear(&self) -> bool {
        let queues = &self.session.queues;
        self.ends.as_ref().is_ok_and(|Ends { from, to, .. }| {
            (queues.is_idle() || !(queues.is_starting(&self.from) || queues.is_busy(to.id().as_str())))
                && self.rules_version == self.session.services().access.rules_version()
                && from.is_live()
                && to.is_live()
                && (self.by_address || !to.profile.agent.is_shared())
        })
    }

    /// A sender that named an agent knows of no address, so to it a dead one means that the agent went down.
    pub fn explain(&self, error: Error) -> Error {
        if error.code == Code::UnknownAddress && !self.by_address { Error::agent_offline(&self.to) } else { error }
    }

    pub fn undelivered(&self, count: u32) -> Undelivered<'_> {
        let named = |by_address| Some(&*self.to).filter(|_| by_address == self.by_address);
        Undelivered { from: &self.from, to_address: named(true), to: named(false), count }
    }
}

/// What stood around the text of a frame. A frame with the very same bytes around another JSON string means the same
/// but for its text, so only that string needs parsing.
pub(super) struct FrameTemplate {
    around: Box<str>,
    before: usize,
}

impl FrameTemplate {
    /// `direct` must have been parsed from `frame`.
    pub fn of(frame: &str, direct: &Direct) -> Option<Self> {
        let text = direct.text.get();
        let is_bare = direct.id.is_none() && direct.data.is_none() && direct.traceparent.is_none();
        let before = text.as_ptr().addr() - frame.as_ptr().addr();
        let around = || [&frame[..before], &frame[before + text.len()..]].concat().into();
        (is_bare && frame.len() - text.len() <= KEPT).then(|| Self { around: around(), before })
    }

    pub fn text<'a>(&self, frame: &'a str) -> Option<RawText<'a>> {
        let (before, after) = self.around.split_at(self.before);
        RawText::new(frame.strip_prefix(before)?.strip_suffix(after)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mould_fits_only_frames_that_differ_in_their_text_alone() {
        let frame = |text: &str| format!(r#"{{"type":"a2a.message.direct","text":{text},"from":"a","to":"b"}}"#);
        let first = frame(r#""first""#);
        let template = FrameTemplate::of(&first, &serde_json::from_str(&first).unwrap()).unwrap();
        for text in [r#""""#, r#""ñ""#, r#""\"\n\\""#] {
            assert_eq!(template.text(&frame(text)).unwrap().get(), text);
        }
        for text in [r#""a","durable":true,"x":"b""#, r#""a\""#, "\"a\nb\"", "\"", "7", "", r#""\x""#] {
            assert!(template.text(&frame(text)).is_none(), "{text}");
        }
        assert!(template.text(&first.replace(r#""b""#, r#""c""#)).is_none());
    }
}
