//! Parses the frames of one read. A live message goes out at once; any other command is queued for its turn.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::{
    commands,
    queues::QueueKey,
    session::{CommandInfo, Session},
};
use crate::{
    bridge::{Destination, Message, Sender},
    budget::{self, Charge, Pool, SMALL_BYTES},
    model::{
        Code, Error, Result,
        command::{self, Command, Direct, Envelope},
        excerpt,
        frame::Undelivered,
        json::{self, Json},
        trace,
    },
};

/// What a command in progress takes besides two copies of its text.
const COMMAND_BYTES: usize = 2 << 10;
/// What each of a command's parts and list items takes once parsed, and how deep those are nested.
const VALUE_BYTES: usize = 256;
const PARSED_LEVELS: usize = 4;

/// What a socket's reader keeps between reads.
#[derive(Default)]
pub(super) struct ReaderState {
    /// Holds back what follows an `auth`, until that has its answer.
    auth: Option<Box<PendingAuth>>,
    last_sender: Option<Arc<Sender>>,
}

struct PendingAuth {
    answered: Arc<AtomicBool>,
    held: Vec<String>,
}

impl ReaderState {
    pub fn awaits_auth(&self) -> bool {
        self.auth.is_some()
    }

    /// Once the `auth` has its answer, the frames that were held.
    pub fn take_held(&mut self) -> Option<Vec<String>> {
        self.auth.take_if(|auth| auth.answered.load(Ordering::Acquire)).map(|auth| auth.held)
    }
}

/// Messages with no `id` that have just failed alike, and get one error.
struct Failures {
    command: &'static str,
    names: Undelivered,
    error: Error,
}

pub(super) struct FrameReader<'a> {
    session: &'a Arc<Session>,
    pub state: &'a mut ReaderState,
    failures: Option<Box<Failures>>,
}

impl<'a> FrameReader<'a> {
    pub fn new(session: &'a Arc<Session>, state: &'a mut ReaderState) -> Self {
        Self { session, state, failures: None }
    }

    pub fn take(&mut self, frame: &str) {
        if let Some(auth) = &mut self.state.auth {
            return auth.held.push(frame.to_owned());
        }
        if !self.try_direct(frame) {
            self.take_command(frame);
        }
    }

    /// The usual frame is parsed once, and nothing of it is copied. Whatever this declines gets its error the long way.
    fn try_direct(&mut self, frame: &str) -> bool {
        let Ok(direct) = serde_json::from_str::<Direct>(frame) else { return false };
        let is_sound = self.session.is_signed_in()
            && !json::is_array(frame)
            && command::check_id(direct.id).is_ok()
            && direct.data.as_ref().is_none_or(|data| json::check_depth(data.get()).is_ok());
        is_sound
            && Message::direct(&direct, trace::traceparent(direct.traceparent))
                .is_ok_and(|message| self.try_send(&direct.from.0, &message, || direct.id.map(Json::from)))
    }

    /// Returns false if the message must wait.
    #[inline]
    fn try_send(&mut self, from: &str, message: &Message, id: impl Fn() -> Option<Json>) -> bool {
        let session = self.session;
        if !message.is_answered_only_on_failure() || (!session.queues.is_idle() && self.must_wait(from, message.to)) {
            return false;
        }
        let sent = self.sender(from).and_then(|sender| session.services().messaging.try_send(sender, message, id()));
        sent.unwrap_or_else(|error| {
            let command = message.kind().name();
            match id() {
                None => self.note_failure(Failures { command, names: message.to.undelivered(Some(from)), error }),
                id => {
                    session.refuse(&CommandInfo { id, command, subject: from.parse().ok(), traceparent: None }, error)
                }
            }
            true
        })
    }

    fn must_wait(&self, from: &str, to: Destination) -> bool {
        let key = match to {
            Destination::Topic(name) => Some(QueueKey::topic(name)),
            to => self.session.services().messaging.agent_at(to).as_ref().map(QueueKey::agent),
        };
        self.session.queues.is_starting(from) || key.is_some_and(|key| self.session.queues.is_busy(&key))
    }

    #[inline]
    fn sender(&mut self, from: &str) -> Result<&Arc<Sender>> {
        let is_from = |sender: &Arc<Sender>| sender.agent.as_ref().is_some_and(|it| *it.id() == from && it.is_live());
        let sender = match self.state.last_sender.take().filter(is_from) {
            Some(last) => last,
            None => self.session.sender(Some(self.session.online("from", from)?))?,
        };
        Ok(self.state.last_sender.insert(sender))
    }

    fn note_failure(&mut self, new: Failures) {
        let is_alike = |earlier: &Failures| {
            earlier.error.code == new.error.code && Undelivered { count: 1, ..earlier.names.clone() } == new.names
        };
        match &mut self.failures {
            Some(earlier) if is_alike(earlier) => earlier.names.count += 1,
            _ => {
                self.tell_failures();
                self.failures = Some(new.into());
            }
        }
    }

    fn tell_failures(&mut self) {
        if let Some(failures) = self.failures.take() {
            self.session.refuse_messages(failures.command, failures.names, failures.error);
        }
    }

    fn take_command(&mut self, frame: &str) {
        self.tell_failures();
        let session = self.session;
        let envelope = match envelope(frame) {
            Ok(envelope) => envelope,
            Err(error) => return session.send_error(None, None, error),
        };
        let id = envelope.id.map(Json::from);
        let name = envelope.kind.ok_or_else(|| Error::field("type", "is missing"));
        let name = match name.and_then(|name| json::parse::<String>(name.get(), "type")) {
            Ok(name) => name,
            Err(error) => return session.send_error(id, None, error),
        };
        let Some(command) = Command::known(&name) else {
            return session.send_error(id, Some(excerpt(&name, 80)), command::unknown(&name));
        };
        let traceparent = trace::traceparent(envelope.traceparent);
        let info = CommandInfo { id, command, subject: None, traceparent: traceparent.map(str::to_owned) };
        match self.parse(command, frame) {
            Ok((Command::Auth(auth), _)) => {
                let (session, answered) = (session.clone(), Arc::new(AtomicBool::new(false)));
                self.state.auth = Some(Box::new(PendingAuth { answered: answered.clone(), held: Vec::new() }));
                tokio::spawn(async move {
                    commands::sign_in(&session, &info, auth).await;
                    answered.store(true, Ordering::Release);
                });
            }
            Ok((Command::TopicPublish(it), _))
                if Message::publication(&it, traceparent)
                    .is_ok_and(|message| self.try_send(it.from.as_str(), &message, || info.id.clone())) => {}
            Ok((command, charge)) => commands::queue(session, info, command, charge),
            Err(error) => session.refuse(&info, error),
        }
    }

    fn parse(&self, command: &str, frame: &str) -> Result<(Command, Charge)> {
        if command != "auth" {
            self.session.who()?;
        }
        json::check_depth(frame)?;
        if command == "agent.start" {
            json::check_values(frame)?;
        }
        let charge = self.charge(command, frame)?;
        Ok((Command::parse(command, frame)?, charge))
    }

    /// Room for the frame was there when it was read. One that swells when it is parsed needs more.
    fn charge(&self, command: &str, frame: &str) -> Result<Charge> {
        let (share, bytes) = (self.session.share(), COMMAND_BYTES + 2 * frame.len());
        let is_kept_as_text =
            [command::DIRECT, command::RESOURCE, command::PUBLISH, "a2a.processing.finish"].contains(&command);
        let parsed = if is_kept_as_text { 0 } else { VALUE_BYTES * json::count_values(frame, PARSED_LEVELS) };
        if frame.len() <= SMALL_BYTES {
            return Ok(share.charge(Pool::Commands, bytes + parsed.saturating_sub(COMMAND_BYTES)));
        }
        let most = share.most(Pool::LargeCommands);
        if parsed <= bytes {
            Ok(share.charge(Pool::LargeCommands, bytes))
        } else if parsed + frame.len() > most {
            Err(Code::TooLarge
                .because(format!("its parts and lists would take more than {most} bytes; send fewer and larger ones")))
        } else {
            share.reserve(Pool::LargeCommands, parsed).ok_or_else(budget::exhausted)
        }
    }
}

impl Drop for FrameReader<'_> {
    fn drop(&mut self) {
        self.tell_failures();
    }
}

fn envelope(frame: &str) -> Result<Envelope<'_>> {
    if json::is_array(frame) {
        json::parse::<serde::de::IgnoredAny>(frame, "")?;
        return Err(Code::InvalidCommand.because("a frame must be one JSON object, not a list"));
    }
    let envelope: Envelope = json::parse(frame, "")?;
    command::check_id(envelope.id).map(|()| envelope)
}
