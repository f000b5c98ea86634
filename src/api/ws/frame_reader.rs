//! Sorts the frames of one read. Live messages go out in line; all else is queued for its turn.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::{
    commands::{self, Outgoing, RouteCache, Work},
    session::{CommandInfo, Session},
};
use crate::model::{
    Code, Error, NodeId, Result,
    command::{self, Command, DIRECT, Envelope},
    excerpt,
    json::{self, Json},
};

/// Holds back what follows an `auth`, until that has its answer.
#[derive(Default)]
pub(super) struct AuthBarrier(Option<Box<Closed>>);

struct Closed {
    answered: Arc<AtomicBool>,
    held: Vec<String>,
}

impl AuthBarrier {
    pub fn is_open(&self) -> bool {
        self.0.is_none()
    }

    /// Once the answer is there, opens and gives up the frames that were held.
    pub fn reopen(&mut self) -> Option<Vec<String>> {
        self.0.take_if(|closed| closed.answered.load(Ordering::Acquire)).map(|closed| closed.held)
    }
}

pub(super) struct FrameReader<'a> {
    session: &'a Arc<Session>,
    auth_barrier: &'a mut AuthBarrier,
    outgoing: Outgoing<'a>,
}

impl<'a> FrameReader<'a> {
    pub fn new(session: &'a Arc<Session>, auth_barrier: &'a mut AuthBarrier, route_cache: &'a mut RouteCache) -> Self {
        Self { session, auth_barrier, outgoing: Outgoing::new(session, route_cache) }
    }

    pub fn with(mut self, frame: String) -> Self {
        self.take(&frame);
        self
    }

    pub fn take(&mut self, frame: &str) {
        if let Some(closed) = &mut self.auth_barrier.0 {
            return closed.held.push(frame.to_owned());
        }
        if self.outgoing.try_take(frame) {
            return;
        }
        // What was sent before this command must be on its way before it.
        self.outgoing.flush();
        self.take_command(frame);
    }

    pub fn awaits_auth(&self) -> bool {
        !self.auth_barrier.is_open()
    }

    /// Returns a node for which the socket's messages are piling up.
    pub fn finish(self) -> Option<NodeId> {
        self.outgoing.finish()
    }

    fn take_command(&mut self, frame: &str) {
        let session = self.session;
        let envelope = match envelope(frame) {
            Ok(envelope) => envelope,
            Err(error) => return session.send_error(None, None, &error),
        };
        let id = envelope.id.map(Json::from);
        let name = envelope.kind.ok_or_else(|| Error::field("type", "is missing"));
        let name = match name.and_then(|name| json::parse::<String>(name.get(), "type")) {
            Ok(name) => name,
            Err(error) => return session.send_error(id.as_ref(), None, &error),
        };
        let Some(command) = Command::known(&name) else {
            return session.send_error(id.as_ref(), Some(excerpt(&name, 80)), &command::unknown(&name));
        };
        let traceparent = command::traceparent(envelope.traceparent).map(str::to_owned);
        let info = CommandInfo { id, command, subject: None, traceparent };
        match self.parse(command, frame) {
            Ok(Work::Command(Command::Auth(auth))) => {
                let (session, answered) = (session.clone(), Arc::new(AtomicBool::new(false)));
                self.auth_barrier.0 = Some(Box::new(Closed { answered: answered.clone(), held: Vec::new() }));
                tokio::spawn(async move {
                    commands::sign_in(&session, &info, auth).await;
                    answered.store(true, Ordering::Release);
                });
            }
            Ok(work) => commands::queue(session, info, work, frame.len()),
            Err(error) => session.refuse(&info, &error),
        }
    }

    fn parse(&self, command: &str, frame: &str) -> Result<Work> {
        if command != "auth" {
            self.session.who()?;
        }
        json::check_depth(frame)?;
        if command == "agent.start" {
            json::check_values(frame)?;
        }
        if command == DIRECT {
            Work::direct(self.session, frame)
        } else {
            Command::parse(command, frame).map(Work::Command)
        }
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
