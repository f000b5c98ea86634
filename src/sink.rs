//! Where services put what is for an agent or a watcher. A socket is one sink, and a remote agent's relay is another.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::Notify;

use crate::{
    budget::Share,
    model::{frame::Frame, live::MessageFrame},
};

/// Credit also depends on the node's budget, of which a sink has no news.
const CREDIT_CHECK: Duration = Duration::from_millis(250);

/// No method blocks, however slow the reader.
pub trait Sink: Send + Sync {
    /// Tells it from other sinks, on any node.
    fn id(&self) -> u64;

    /// That of its user.
    fn share(&self) -> Arc<Share>;

    /// How many more bytes it takes of what could as well wait in the store. One frame may go past it.
    fn credit(&self) -> usize;

    /// The largest frame that its reader takes, if that has said so. Whoever sends a task's frames keeps to it.
    fn max_frame_bytes(&self) -> Option<usize> {
        None
    }

    /// Whether it has passed on all that it was given.
    fn is_drained(&self) -> bool;

    fn is_open(&self) -> bool;

    /// Notified when it closes, and when credit is back after it had none.
    fn changed(&self) -> &Notify;

    /// Takes a frame that cannot be refused. Whoever has many checks [`Self::credit`].
    fn send(&self, frame: Frame);

    /// The same for a durable message, as it was stored.
    fn send_stored(&self, frame: &str);

    /// Tells the sender of a live message that it was written. `id` is JSON.
    fn acknowledge(&self, id: Option<&str>, command: &'static str);

    /// Takes a live message, unless the reader is too far behind. It then reports `Written` and `Read`, or a failure.
    /// The caller is within [`crate::queue::coalesce`].
    fn offer(&self, delivery: Delivery) -> Result<(), Failure>;

    /// Whether the reader goes on to read all that the sink has been given so far.
    fn confirm_read(&self) -> BoxFuture<'static, bool>;
}

impl dyn Sink {
    /// Returns false if the sink closes first.
    pub async fn wait_for_credit(&self) -> bool {
        loop {
            let changed = self.changed().notified();
            if self.credit() > 0 || !self.is_open() {
                return self.is_open();
            }
            _ = tokio::time::timeout(CREDIT_CHECK, changed).await;
        }
    }

    pub async fn closed(&self) {
        loop {
            let changed = self.changed().notified();
            if !self.is_open() {
                return;
            }
            changed.await;
        }
    }
}

pub struct Delivery<'a> {
    pub frame: MessageFrame<'a>,
    /// The frame's content, when many sinks get it and it has been charged to the user's share already.
    pub shared_content: Option<Bytes>,
    pub receipts: &'a Arc<dyn Receipts>,
    pub range: MessageRange,
}

/// The messages from one node to one recipient, between two of the numbers that the node gave them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct MessageRange {
    /// The key of the recipient's address.
    pub recipient: [u8; 16],
    pub first: u64,
    pub last: u64,
    /// Whether a sender waits to hear that they were written.
    pub is_awaited: bool,
}

/// Takes word of what became of live messages. It must not call back into a sink.
pub trait Receipts: Send + Sync {
    fn report(&self, range: MessageRange, outcome: Outcome);
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    /// They have left the router, though the recipient may not have read them.
    Written,
    Read,
    Failed(Failure),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Failure {
    /// The sink ended before the recipient showed that it had read them.
    Unread,
    /// Contact with the recipient's node was lost before that.
    NodeLost,
    /// They were never sent, since that node cannot be reached.
    Unreachable,
    Busy,
    /// The sink was closed before they were written, since the recipient read nothing.
    Stalled,
    NoAddress,
    /// Their sender has been started again.
    Superseded,
}
