//! What a client hears besides the answers to its calls, in a queue that is bounded in bytes.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::protocol::frame::Frame;

const QUEUE: usize = 4096;
const QUEUE_BYTES: usize = 32 << 20;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every event is a frame")]
pub enum Event {
    Frame(Frame),
    /// The socket was lost. Calls that had no answer have failed with `delivery_unknown`.
    Disconnected,
    /// There is a new socket, and the agents are registered on it, at new addresses.
    Reconnected,
}

type Queued = (Event, Option<OwnedSemaphorePermit>);

pub struct Events(mpsc::Receiver<Queued>);

impl Events {
    /// `None` once the client has been dropped, or its token no longer works.
    pub async fn recv(&mut self) -> Option<Event> {
        self.0.recv().await.map(|(event, _)| event)
    }
}

pub(crate) struct EventSender {
    queue: mpsc::Sender<Queued>,
    bytes: Arc<Semaphore>,
}

pub(crate) fn channel() -> (EventSender, Events) {
    let (queue, events) = mpsc::channel(QUEUE);
    (EventSender { queue, bytes: Semaphore::new(QUEUE_BYTES).into() }, Events(events))
}

impl EventSender {
    /// Waits for room for `size` bytes, and only then calls `make`. So nothing is made and then dropped half-way.
    pub async fn send(&self, size: usize, make: impl FnOnce() -> Option<Event>) {
        let place = self.queue.reserve().await;
        let bytes = self.bytes.clone().acquire_many_owned(size.min(QUEUE_BYTES) as u32).await.ok();
        if let (Some(event), Ok(place)) = (make(), place) {
            place.send((event, bytes));
        }
    }
}
