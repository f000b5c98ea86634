//! Parses the frames of one read. Its live messages go out together, and at once; any other command is queued for its turn.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use serde_json::value::RawValue;

use super::{
    commands,
    direct_frame::DirectFrame,
    queues::QueueKey,
    session::{CommandInfo, Session},
};
use crate::{
    bridge::{Destination, Message, Sender, Unsent},
    budget::{self, Charge, Pool, SMALL_BYTES},
    model::{
        Code, Error, Result,
        command::{self, Command, Envelope},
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
const USUAL_BURST: usize = 64;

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
    /// The latest frames, all live messages `from` one agent, which have yet to be sent.
    from: &'a str,
    frames: Vec<&'a str>,
    messages: Vec<Message<'a>>,
}

impl<'a> FrameReader<'a> {
    pub fn new(session: &'a Arc<Session>, state: &'a mut ReaderState) -> Self {
        Self { session, state, failures: None, from: "", frames: Vec::new(), messages: Vec::new() }
    }

    pub fn take(&mut self, frame: &'a str) {
        if let Some(auth) = &mut self.state.auth {
            return auth.held.push(frame.to_owned());
        }
        let Some(DirectFrame { from, message }) = DirectFrame::scan(frame).filter(|_| self.session.is_signed_in())
        else {
            self.send_collected();
            return self.take_command(frame);
        };
        if from != self.from {
            self.send_collected();
            self.from = from;
        }
        if self.must_wait(from, &message) {
            self.send_collected();
            return self.take_command(frame);
        }
        if self.messages.len() == 1 {
            self.messages.reserve(USUAL_BURST);
            self.frames.reserve(USUAL_BURST);
        }
        self.frames.push(frame);
        self.messages.push(message);
    }

    /// For a frame that does not last as long as the read.
    pub fn take_alone(&mut self, frame: &str) {
        self.send_collected();
        self.tell_failures();
        FrameReader::new(self.session, self.state).take(frame);
    }

    fn send_collected(&mut self) {
        let (frames, messages) = (mem::take(&mut self.frames), mem::take(&mut self.messages));
        if !messages.is_empty() {
            self.try_send(self.from, &messages).into_iter().for_each(|index| self.take_command(frames[index]));
        }
    }

    /// Sends or refuses each message. Returns the places of those that must wait.
    fn try_send(&mut self, from: &str, messages: &[Message]) -> Vec<usize> {
        let (session, mut waiting) = (self.session, Vec::new());
        let unsent = match self.sender(from) {
            Ok(sender) => session.services().messaging.try_send(sender, messages),
            Err(error) => (0..messages.len()).map(|index| (index, Unsent::Refused(error.clone()))).collect(),
        };
        for (index, why) in unsent {
            let (message, command) = (&messages[index], messages[index].kind().name());
            match (why, message.id.and_then(|id| serde_json::from_str(id).ok())) {
                (Unsent::MustWait, _) => waiting.push(index),
                (Unsent::Refused(error), None) => {
                    self.note_failure(Failures { command, names: message.to.undelivered(Some(from)), error });
                }
                (Unsent::Refused(error), id) => {
                    session.refuse(&CommandInfo { id, command, subject: from.parse().ok(), traceparent: None }, error);
                }
            }
        }
        waiting
    }

    /// Sends a live message that has been parsed in full. Returns false if it must wait.
    fn try_send_one(&mut self, from: &str, message: Result<Message>) -> bool {
        message.is_ok_and(|message| {
            !self.must_wait(from, &message) && !message.is_durable && self.try_send(from, &[message]).is_empty()
        })
    }

    #[inline]
    fn must_wait(&self, from: &str, message: &Message) -> bool {
        message.to.is_decision_agent()
            || message.body.names_a_file()
            || (!self.session.queues.is_idle() && self.is_behind_a_command(from, message.to))
    }

    fn is_behind_a_command(&self, from: &str, to: Destination) -> bool {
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
        let traceparent = trace::traceparent(envelope.traceparent.map(RawValue::get));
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
            Ok((Command::Direct(it), _))
                if self.try_send_one(&it.from, Message::direct(&it, info.id_json(), traceparent)) => {}
            Ok((Command::TopicPublish(it), _))
                if self.try_send_one(it.from.as_str(), Message::publication(&it, info.id_json(), traceparent)) => {}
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
        self.send_collected();
        self.tell_failures();
    }
}

fn envelope(frame: &str) -> Result<Envelope<'_>> {
    if json::is_array(frame) {
        json::parse::<serde::de::IgnoredAny>(frame, "")?;
        return Err(Code::InvalidCommand.because("a frame must be one JSON object, not a list"));
    }
    let envelope: Envelope = json::parse(frame, "")?;
    command::check_id(envelope.id.map(RawValue::get)).map(|()| envelope)
}
