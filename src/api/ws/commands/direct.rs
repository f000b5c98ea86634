//! `a2a.message.direct`: the hot path.
//!
//! The messages of one read that share a sender and a recipient form a run. A run is resolved once, travels as one
//! record, and has one fate.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{Call, Done, Work, decision, mail};
use crate::{
    access::Action,
    api::ws::session::Session,
    directory::Presence,
    model::{
        AgentId, DECISION_ADDRESS, DECISION_AGENT, Error, NodeId, Result,
        command::{DIRECT, Direct, check_id},
        excerpt,
        frame::{Ack, DirectFrame, Frame, Undelivered},
        json::{self, Json},
        limits,
    },
    monitor::{ChatKind, Content},
    socket::put_text,
};

/// How a message names its recipient.
#[derive(Debug, Clone, Copy, PartialEq)]
enum To<T> {
    Address(T),
    Id(T),
}

impl To<String> {
    fn as_ref(&self) -> To<&str> {
        match self {
            Self::Address(address) => To::Address(address),
            Self::Id(id) => To::Id(id),
        }
    }
}

fn recipient<'a>(direct: &'a Direct) -> Result<To<&'a str>> {
    match (&direct.to_address, &direct.to) {
        (Some(address), _) => Ok(To::Address(&address.0)),
        (None, Some(id)) => Ok(To::Id(&id.0)),
        (None, None) => Err(Error::field("toAddress", "is missing, and so is `to`")),
    }
}

fn is_decision_agent(to: To<&str>) -> bool {
    matches!(to, To::Address(DECISION_ADDRESS) | To::Id(DECISION_AGENT))
}

fn resolve(session: &Session, to: To<&str>) -> Result<Arc<Presence>> {
    let (services, who) = (session.services(), session.who()?);
    match to {
        To::Address(address) => services.live.resolve(who, address),
        To::Id(id) => services.directory.find(who, Action::Call, id)?.least_busy(session.outbox.id).cloned(),
    }
}

struct Run {
    session: Arc<Session>,
    from: String,
    to: To<String>,
    /// The sender and the recipient.
    ends: Result<[Arc<Presence>; 2]>,
    /// The ids of the messages that have one, and how many have none.
    ids: Vec<Json>,
    silent: u32,
    samples: Vec<Content>,
}

pub struct Outgoing<'a> {
    session: &'a Arc<Session>,
    run: Option<Run>,
    frames: Vec<u8>,
    congested: Option<NodeId>,
}

impl<'a> Outgoing<'a> {
    pub fn new(session: &'a Arc<Session>) -> Self {
        Self { session, run: None, frames: Vec::new(), congested: None }
    }

    /// Takes a plain live message that need not wait. Whatever it declines goes the long way, with its errors.
    pub fn try_add(&mut self, direct: &Direct) -> bool {
        let session = self.session;
        let is_plain = direct.durable != Some(true)
            && check_id(direct.id).is_ok()
            && direct.data.is_none_or(|data| json::check_depth(data.get()).is_ok());
        let Some(to) = recipient(direct).ok().filter(|_| is_plain) else { return false };
        if !self.run.as_ref().is_some_and(|run| run.to.as_ref() == to && run.from == direct.from.0) {
            if is_decision_agent(to) || session.who().is_err() || session.lanes.is_starting(&direct.from.0) {
                return false;
            }
            // Its lane may close at any moment, so the recipient is resolved only once the lane is known to be free.
            if matches!(to, To::Id(id) if session.lanes.is_busy(id)) {
                return false;
            }
            let recipient = resolve(session, to);
            if recipient.as_ref().is_ok_and(|recipient| session.lanes.is_busy(recipient.id().as_str())) {
                return false;
            }
            self.begin(direct, to, session.speaker(&direct.from.0), recipient);
        }
        self.add(direct);
        true
    }

    fn begin(
        &mut self,
        direct: &Direct,
        to: To<&str>,
        speaker: Result<Arc<Presence>>,
        recipient: Result<Arc<Presence>>,
    ) {
        self.flush();
        let to = match to {
            To::Address(address) => To::Address(address.to_owned()),
            To::Id(id) => To::Id(id.to_owned()),
        };
        let (session, from, ends) =
            (self.session.clone(), direct.from.0.to_string(), speaker.and_then(|speaker| Ok([speaker, recipient?])));
        self.run = Some(Run { session, from, to, ends, ids: Vec::new(), silent: 0, samples: Vec::new() });
    }

    fn add(&mut self, direct: &Direct) {
        let Some(run) = &mut self.run else { return };
        match direct.id {
            Some(id) => run.ids.push(id.into()),
            None => run.silent += 1,
        }
        if let Ok([from, to]) = &run.ends
            && let Some(seat) = &from.seat
        {
            put_text(&mut self.frames, &DirectFrame::of(direct, &seat.letterhead, &to.quoted_id).pieces());
            if self.session.services().monitor.samples_traffic() {
                run.samples.push(content(direct));
            }
        }
    }

    pub fn flush(&mut self) {
        let Some(run) = self.run.take() else { return };
        let services = self.session.services();
        self.session.unsettled.fetch_add(1, Relaxed);
        match run.ends.as_ref().map(|[_, to]| to.address).map_err(Error::clone) {
            Ok(to) => {
                services.live.send(to, &self.frames, !run.ids.is_empty(), |fate| run.settle(fate));
                self.congested = self.congested.or(services.mesh.is_congested(to.node).then_some(to.node));
            }
            Err(error) => run.settle(Err(error)),
        }
        self.frames.clear();
    }

    /// Returns a node for which the messages are piling up.
    pub fn finish(mut self) -> Option<NodeId> {
        self.flush();
        self.congested
    }
}

impl Run {
    fn settle(self, fate: Result<()>) {
        let (session, mut answers) = (&self.session, Vec::new());
        for id in &self.ids {
            let (id, command) = (Some(id), DIRECT);
            let answer = match &fate {
                Ok(()) => json::encode(&Ack { id, command, fields: Done {} }),
                Err(Error { code, message }) => {
                    json::encode(&Frame::Error { id, command: Some(command), code: *code, message, undelivered: None })
                }
            };
            put_text(&mut answers, &[&answer]);
        }
        if !answers.is_empty() {
            session.outbox.send_frames(answers.into());
        }
        match (fate, &self.ends) {
            (Ok(()), Ok([from, to])) => {
                let count = self.ids.len() as u64 + u64::from(self.silent);
                session.services().monitor.traffic(&from.profile, &to.profile, count, self.samples);
                session.attend();
            }
            (fate, _) => fate.err().into_iter().for_each(|error| self.report(&error)),
        }
        session.unsettled.fetch_sub(1, Relaxed);
    }

    fn report(&self, Error { code, message }: &Error) {
        if self.silent > 0 {
            let (to_address, to) = match self.to.as_ref() {
                To::Address(address) => (Some(excerpt(address, 256)), None),
                To::Id(id) => (None, Some(excerpt(id, 256))),
            };
            let undelivered = Some(Undelivered { from: excerpt(&self.from, 256), to_address, to, count: self.silent });
            self.session.outbox.send(&Frame::Error {
                id: None,
                command: Some(DIRECT),
                code: *code,
                message,
                undelivered,
            });
        }
        self.session.note(DIRECT, self.ends.as_ref().ok().map(|[from, _]| from.id()), Some(*code));
    }
}

fn content(direct: &Direct) -> Content {
    Content::text(&direct.text.start(limits::STATE_TEXT_CHARS))
}

/// A direct message that is durable, is for the Decision Agent, or must wait for its turn.
pub struct Deferred {
    frame: String,
    pub target: Option<AgentId>,
    pub from: Option<AgentId>,
    pub durable: bool,
}

impl Work {
    pub fn direct(session: &Session, frame: &str) -> Result<Self> {
        let direct: Direct = json::parse(frame, "")?;
        let target = match recipient(&direct)? {
            to if is_decision_agent(to) => None,
            To::Id(id) => id.parse().ok(),
            to => resolve(session, to).ok().map(|presence| presence.id().clone()),
        };
        let (from, durable) = (direct.from.0.parse().ok(), direct.durable == Some(true));
        Ok(Self::Direct(Deferred { frame: frame.to_owned(), target, from, durable }))
    }
}

pub(super) async fn send(call: &Call, deferred: Deferred) -> Result<()> {
    let (session, direct) = (&call.session, json::parse::<Direct>(&deferred.frame, "")?);
    let (to, from) = (recipient(&direct)?, call.speaker.clone().map_or_else(|| session.speaker(&direct.from.0), Ok));
    if is_decision_agent(to) {
        return decision::answer_message(call, &*from?, json::parse(direct.text.get(), "text")?).await;
    }
    if !deferred.durable {
        let mut outgoing = Outgoing::new(session);
        outgoing.begin(&direct, to, from, resolve(session, to));
        outgoing.add(&direct);
        outgoing.flush();
        return Ok(());
    }
    let from = from?;
    let recipient = match to {
        To::Id(id) => call.services().directory.find(call.who()?, Action::Call, id)?.profile,
        to => resolve(session, to)?.profile.clone(),
    };
    let (letterhead, quoted_id) =
        (from.seat.as_ref().map_or("", |seat| &seat.letterhead), json::encode(recipient.id()));
    let frame = DirectFrame::of(&direct, letterhead, &quoted_id).pieces().concat();
    let sent = mail::Sent { kind: ChatKind::Message, from: Some(&from), to: &recipient };
    mail::post(call, sent, frame, direct.idempotency_key.clone(), || content(&direct)).await
}
