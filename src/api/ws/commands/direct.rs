//! `a2a.message.direct`: the hot path.
//!
//! The messages of one read that share a sender and a recipient form a run. A run is resolved once, travels as one
//! record, and has one outcome.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use super::{
    Done,
    route::{Ends, FrameTemplate, Route, To},
};
use crate::{
    api::ws::session::Session,
    bridge::Bundle,
    model::{
        Error, NodeId, Result,
        command::{DIRECT, Direct, check_id},
        frame::{Ack, DirectFrame, Frame},
        json::{self, Json, RawText},
        limits,
    },
    monitor::Content,
    socket::put_text,
    telemetry::{self, METRICS, Metrics},
};

/// What a socket keeps of its last live message.
#[derive(Default)]
pub struct RouteCache {
    route: Option<Arc<Route>>,
    template: Option<FrameTemplate>,
}

struct Run {
    route: Arc<Route>,
    /// How many more the quotas let through, or why none goes.
    room: Result<u64>,
    /// The ids of the messages that have one, and how many have none.
    ids: Vec<Json>,
    silent: u32,
    samples: Vec<Content>,
    /// If it is traced, the `traceparent` of its one message, or none if it was drawn by lot.
    trace: Option<Option<Box<str>>>,
    timed: Option<Instant>,
}

pub struct Outgoing<'a> {
    session: &'a Arc<Session>,
    route_cache: &'a mut RouteCache,
    /// It is on the cached route.
    run: Option<Run>,
    bundle: Bundle,
    congested: Option<NodeId>,
}

impl<'a> Outgoing<'a> {
    pub fn new(session: &'a Arc<Session>, route_cache: &'a mut RouteCache) -> Self {
        Self { session, route_cache, run: None, bundle: Bundle::default(), congested: None }
    }

    /// Takes a plain live message that need not wait. Whatever it declines goes the long way, with its errors.
    pub fn try_take(&mut self, frame: &str) -> bool {
        if let Some(text) = self.route_cache.template.as_ref().and_then(|template| template.text(frame))
            && self.reuse_route()
        {
            self.add(None, &DirectFrame { text, data: None, traceparent: None });
            return true;
        }
        let Some(direct) = serde_json::from_str::<Direct>(frame).ok().filter(|_| !json::is_array(frame)) else {
            return false;
        };
        let is_plain = direct.durable != Some(true)
            && check_id(direct.id).is_ok()
            && direct.data.is_none_or(|data| json::check_depth(data.get()).is_ok());
        let Some(to) = To::of(&direct).ok().filter(|_| is_plain) else { return false };
        if self.route_cache.route.as_ref().is_some_and(|route| route.is_between(&direct.from.0, to))
            && self.reuse_route()
        {
            self.route_cache.template = FrameTemplate::of(frame, &direct);
        } else if let Some(route) = self.find_route(&direct.from.0, to) {
            self.begin(route);
        } else {
            return false;
        }
        self.add(direct.id.map(Json::from), &DirectFrame::of(&direct));
        true
    }

    /// Sees that a run is open on the cached route, if that is clear.
    fn reuse_route(&mut self) -> bool {
        if self.run.is_none()
            && let Some(route) = self.route_cache.route.as_ref().filter(|route| route.is_clear())
        {
            self.open(route.clone());
        }
        self.run.is_some()
    }

    /// `None` if the message must wait for its turn, or be inspected.
    fn find_route(&self, from: &str, to: To) -> Option<Arc<Route>> {
        let (session, queues) = (self.session, &self.session.queues);
        // A lane may close at any moment, so an id is resolved only once its lane is known to be free.
        if to.is_decision_agent()
            || session.who().is_err()
            || queues.is_starting(from)
            || matches!(to, To::Id(id) if queues.is_busy(id))
        {
            return None;
        }
        let waits = |ends: &Ends| ends.permit.is_inspected || queues.is_busy(ends.to.id().as_str());
        Some(Route::new(session, from, to, session.sender(from))).filter(|route| !route.ends.as_ref().is_ok_and(waits))
    }

    pub(super) fn begin(&mut self, route: Arc<Route>) {
        self.flush();
        *self.route_cache = RouteCache { route: Some(route.clone()), template: None };
        self.open(route);
    }

    fn open(&mut self, route: Arc<Route>) {
        self.bundle.begin(&route.empty);
        let room = route.ends.as_ref().map_err(Error::clone).and_then(|ends| ends.permit.room());
        self.run = Some(Run {
            route,
            room,
            ids: Vec::new(),
            silent: 0,
            samples: Vec::new(),
            trace: None,
            timed: Metrics::stopwatch(),
        });
    }

    pub(super) fn add(&mut self, id: Option<Json>, message: &DirectFrame) {
        // A message that its sender traces is a run of its own, and one with any `traceparent` joins no other trace.
        let is_traced = message.traceparent.is_some_and(telemetry::is_recorded);
        let stands_apart =
            |run: &Run| message.traceparent.is_some() && run.count() > 0 && (is_traced || run.trace.is_some());
        if let Some(route) =
            self.run.as_ref().filter(|run| matches!(run.room, Ok(0)) || stands_apart(run)).map(|run| run.route.clone())
        {
            self.flush();
            self.open(route);
        }
        let Some(run) = &mut self.run else { return };
        if is_traced || (run.count() == 0 && message.traceparent.is_none() && telemetry::samples_message()) {
            run.trace = Some(message.traceparent.map(Into::into));
        }
        match id {
            Some(id) => run.ids.push(id),
            None => run.silent += 1,
        }
        if let Ok(room) = &mut run.room {
            *room -= 1;
            self.bundle
                .add(&DirectFrame { traceparent: message.traceparent.filter(|_| !is_traced), ..*message }.rest());
            if self.session.services().monitor.samples_traffic() {
                run.samples.push(content(message.text));
            }
        }
        if is_traced {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let Some(run) = self.run.take() else { return };
        let services = self.session.services();
        self.session.unsettled.fetch_add(1, Relaxed);
        let count = run.count() as u64;
        let recipient = run.route.ends.as_ref().map_err(Error::clone).and_then(|Ends { from, to, permit }| {
            if let Err(error) = &run.room {
                services.access.note_over_quota(&self.session.who()?.through(Some(from.id())), to.id(), count);
                return Err(error.clone());
            }
            permit.spend(count);
            Ok((to.address, run.trace.as_ref().map(|parent| services.live.step(to, parent.as_deref(), run.count()))))
        });
        match recipient {
            Ok((to, step)) => {
                services.live.send(to, &self.bundle, !run.ids.is_empty(), step, |outcome| run.settle(outcome));
                self.congested = self.congested.or(services.mesh.is_congested(to.node).then_some(to.node));
            }
            Err(error) => run.settle(Err(error)),
        }
    }

    /// Returns a node for which the messages are piling up.
    pub fn finish(mut self) -> Option<NodeId> {
        self.flush();
        self.congested
    }
}

impl Run {
    fn count(&self) -> usize {
        self.ids.len() + self.silent as usize
    }

    fn settle(self, outcome: Result<()>) {
        let outcome = outcome.map_err(|error| self.route.explain(error));
        let (session, ends, mut answers) = (&self.route.session, self.route.ends.as_ref(), Vec::new());
        let error =
            |id, undelivered, error| json::encode(&Frame::Error { id, command: Some(DIRECT), error, undelivered });
        for id in self.ids.iter().map(Some) {
            let answer = outcome.as_ref().map_or_else(
                |fault| error(id, None, fault),
                |()| json::encode(&Ack { id, command: DIRECT, fields: Done {} }),
            );
            put_text(&mut answers, &[answer]);
        }
        if let (Err(fault), 1..) = (&outcome, self.silent) {
            put_text(&mut answers, &[error(None, Some(self.route.undelivered(self.silent)), fault)]);
        }
        if !answers.is_empty() {
            session.outbox.send_frames(answers.into());
        }
        let count = self.count();

        match &outcome {
            Ok(()) => {
                METRICS.messages.inc_by(count as u64);
                self.timed.iter().for_each(|began| METRICS.delivery_seconds.observe(began.elapsed().as_secs_f64()));
            }
            Err(fault) => METRICS.error(fault.code, count as u64),
        }
        match (outcome, ends) {
            (Ok(()), Ok(Ends { from, to, .. })) if !self.samples.is_empty() => {
                session.services().monitor.skip_traffic(count - self.samples.len());
                session.services().monitor.show_traffic(&from.profile, &to.profile, self.samples);
                session.attend();
            }
            (Ok(()), _) => session.services().monitor.skip_traffic(count),
            (Err(fault), _) => session.note(DIRECT, ends.ok().map(|ends| ends.from.id()), Some(fault.code)),
        }
        session.unsettled.fetch_sub(1, Relaxed);
    }
}

pub(super) fn content(text: RawText) -> Content {
    Content::text(&text.start(limits::STATE_TEXT_CHARS))
}
