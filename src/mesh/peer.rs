//! One other node: its link, the calls that await its answer, and the task that publishes to it.

use std::{mem, sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    Mesh,
    link::Link,
    record::{self, Method, Reader},
};
use crate::model::{Code, Error, NodeId, Result, json};

/// What may wait for one peer before live messages to it are refused.
const BACKLOG_LIMIT: usize = 64 << 20;
/// No other call may go missing from a link that stays up, so at this size the link is given up instead.
pub(super) const BACKLOG_RESET: usize = 4 * BACKLOG_LIMIT;
/// From here on, each user may add only so much until the peer has taken it.
const BACKLOG_HIGH: usize = 2 << 20;
/// How long a confirmation waits for a batch to ride on.
const RIDE_WAIT: Duration = Duration::from_millis(2);
/// With this many urgent batches in a tick of the mesh, the next is near enough to wait for.
const FREQUENT_BATCHES: u32 = 200;
/// After waits in vain, there are none for this many ticks.
const TICKS_WITHOUT_RIDES: u32 = 10;

/// Called once, with the answer to a call.
pub type Answered = Box<dyn FnOnce(Result<Bytes>) + Send>;

pub(super) struct Peer {
    pub id: NodeId,
    /// Held while the peer's records and comings and goings are handled, which keeps them in order.
    pub inbound: Mutex<Reader>,
    pub state: Mutex<State>,
    wake: Notify,
}

pub(super) struct State {
    pub link: Link,
    pub calls: HashMap<u64, Answered>,
    tickets: u64,
    urgency: Urgency,
    rides: Rides,
}

/// Whether an awaited outcome should wait for a batch that leaves anyway. That saves a trip through Redis, and under
/// steady traffic costs a fraction of a millisecond.
#[derive(Default)]
struct Rides {
    urgent_batches: u32,
    are_frequent: bool,
    has_passenger: bool,
    vain_waits: u32,
    banned_ticks: u32,
}

/// How soon the next batch should leave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Never,
    Soon,
    /// `Soon` while batches are frequent, and otherwise `Now`.
    Prompt,
    Now,
}

impl Peer {
    pub fn new(id: NodeId) -> Arc<Self> {
        let link = Link::new(rand::random::<u32>().into());
        let state = Mutex::new(State {
            link,
            calls: HashMap::default(),
            tickets: 0,
            urgency: Urgency::Now,
            rides: Rides::default(),
        });
        Arc::new(Self { id, inbound: Mutex::default(), state, wake: Notify::new() })
    }

    pub fn call(&self, method: Method, body: &[&[u8]], answered: Option<Answered>) {
        let mut state = self.state.lock();
        if !state.link.is_up() {
            drop(state);
            return answered.into_iter().for_each(|answered| answered(Err(unreachable())));
        }
        let ticket = answered.map_or(0, |answered| {
            state.tickets += 1;
            let ticket = state.tickets;
            state.calls.insert(ticket, answered);
            ticket
        });
        self.push(&mut state, method, ticket, body, Urgency::Now);
    }

    /// A call with no answer. Returns whether the link is congested.
    pub fn send(&self, method: Method, body: &[&[u8]], urgency: Urgency) -> Result<bool> {
        let mut state = self.state.lock();
        if !state.link.is_up() || (method == Method::Deliver && state.link.backlog() > BACKLOG_LIMIT) {
            return Err(unreachable());
        }
        self.push(&mut state, method, 0, body, urgency);
        Ok(state.link.backlog() > BACKLOG_HIGH)
    }

    /// Does nothing if the stream that carried the call has ended, since its caller was told then.
    pub fn answer(&self, epoch: u64, ticket: u64, result: Result<&[u8]>) {
        let (mut state, urgency) = (self.state.lock(), Urgency::Now);
        if state.link.epoch() == epoch {
            match result {
                Ok(body) => self.push(&mut state, Method::Answer, ticket, &[body], urgency),
                Err(error) => {
                    self.push(&mut state, Method::Refusal, ticket, &[json::encode(&error).as_bytes()], urgency)
                }
            }
        }
    }

    fn push(&self, state: &mut State, method: Method, ticket: u64, body: &[&[u8]], urgency: Urgency) {
        state.link.push(&record::head(method, ticket, body.iter().map(|part| part.len()).sum()));
        body.iter().for_each(|part| state.link.push(part));
        self.schedule_batch(state, urgency);
    }

    pub fn schedule_batch(&self, state: &mut State, urgency: Urgency) {
        let rides = &mut state.rides;
        rides.urgent_batches += u32::from(urgency == Urgency::Now && state.urgency != Urgency::Now);
        let urgency = match urgency {
            Urgency::Prompt if rides.are_frequent => {
                rides.has_passenger = true;
                Urgency::Soon
            }
            Urgency::Prompt => Urgency::Now,
            urgency => urgency,
        };
        if urgency > state.urgency {
            state.urgency = urgency;
            self.wake.notify_one();
        }
    }

    /// Publishes until the peer is forgotten. There is no timer on the way of a call: what is queued while one
    /// batch leaves forms the next.
    pub async fn publish(self: Arc<Self>, mesh: Arc<Mesh>) {
        let mut ride = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        while mesh.peer(self.id).is_some_and(|peer| Arc::ptr_eq(&peer, &self)) {
            let urgency = self.state.lock().urgency;
            if urgency == Urgency::Never {
                self.wake.notified().await;
                continue;
            }
            if urgency == Urgency::Soon {
                // A timer that still runs is left alone, as setting one costs the runtime a system call.
                if ride.is_elapsed() {
                    ride.as_mut().reset(tokio::time::Instant::now() + RIDE_WAIT);
                }
                tokio::select! {
                    biased;
                    () = self.wake.notified() => continue,
                    () = &mut ride => {}
                }
            }
            let window = mesh.window();
            self.state.lock().depart();
            while let Some(batch) = self.next_batch(mesh.me(), window) {
                mesh.cluster.publish(self.id, batch).await;
            }
        }
    }

    fn next_batch(&self, me: NodeId, window: usize) -> Option<Vec<u8>> {
        self.state.lock().link.next_batch(me, window)
    }

    pub fn retire(&self) {
        self.wake.notify_one();
    }
}

impl State {
    fn depart(&mut self) {
        let waited_in_vain = mem::replace(&mut self.urgency, Urgency::Never) == Urgency::Soon;
        if mem::take(&mut self.rides.has_passenger) && waited_in_vain && self.rides.are_frequent {
            self.rides.vain_waits += 1;
        }
    }

    pub fn tick(&mut self) {
        let rides = &mut self.rides;
        let (batches, vain_waits) = (mem::take(&mut rides.urgent_batches), mem::take(&mut rides.vain_waits));
        // Senders that wait for their acks before anything goes the other way would be slowed down.
        let mostly_in_vain = vain_waits > batches / 4;
        rides.banned_ticks = if mostly_in_vain { TICKS_WITHOUT_RIDES } else { rides.banned_ticks.saturating_sub(1) };
        rides.are_frequent = batches >= FREQUENT_BATCHES && rides.banned_ticks == 0;
    }

    /// The calls of a stream that has ended, oldest first.
    pub fn orphans(&mut self) -> Vec<Answered> {
        let mut calls: Vec<_> = mem::take(&mut self.calls).into_iter().collect();
        calls.sort_unstable_by_key(|(ticket, _)| *ticket);
        calls.into_iter().map(|(_, answered)| answered).collect()
    }
}

pub fn unreachable() -> Error {
    Error::unavailable("the recipient's node cannot be reached")
}

pub fn in_doubt() -> Error {
    Code::DeliveryUnknown.because("contact with the recipient's node was lost before it confirmed")
}
