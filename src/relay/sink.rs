//! A relay on this node, as the services see it.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::Notify;

use super::{
    agent::{Incoming, Relay},
    task::Given,
};
use crate::{
    budget::{ANSWER_COPIES, Pool, SMALL_BYTES, Share},
    model::{frame::Frame, limits},
    sink::{Delivery, Failure, MessageRange, Outcome, Receipts, Sink},
};

pub struct RelaySink {
    pub id: u64,
    pub relay: Arc<Relay>,
    pub share: Arc<Share>,
}

/// A live message in the relay's queue. Its sender is told if it is dropped there.
struct Queued {
    receipts: Arc<dyn Receipts>,
    range: MessageRange,
    outcome: Outcome,
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.receipts.report(self.range, self.outcome);
    }
}

impl RelaySink {
    /// An idle relay takes a small message even while its user's other sinks have used up their share.
    fn fits_share(&self, bytes: usize) -> bool {
        self.share.has_room(Pool::Unread, bytes)
            || (self.is_drained() && bytes <= SMALL_BYTES && self.share.has_spare_room(Pool::Unread))
    }

    fn queue(&self, frame: &str, live: Option<Queued>) {
        let Some(mut message) = Frame::parse(frame).ok().flatten().and_then(Incoming::of) else { return };
        let charge = self.share.charge(Pool::Unread, message.size());
        message.on_done = Some(Box::new(move || {
            drop(charge);
            live.into_iter().for_each(|mut queued| queued.outcome = Outcome::Read);
        }));
        self.relay.take_message(message);
    }
}

impl Sink for RelaySink {
    fn id(&self) -> u64 {
        self.id
    }

    fn share(&self) -> Arc<Share> {
        self.share.clone()
    }

    fn credit(&self) -> usize {
        let own = (limits::UNREAD_BYTES / 2).saturating_sub(self.relay.backlog());
        if self.is_open() && self.fits_share(0) { own } else { 0 }
    }

    fn is_drained(&self) -> bool {
        self.relay.backlog() == 0
    }

    fn is_open(&self) -> bool {
        self.relay.is_running()
    }

    fn changed(&self) -> &Notify {
        &self.relay.changed
    }

    fn send(&self, frame: Frame) {
        let Frame::TaskStart(start) = frame else { return self.relay.take(frame) };
        let charge = self.share.charge(Pool::Unread, ANSWER_COPIES * start.message.size());
        let mut given = Given::from(start);
        given.charge = Some(charge);
        self.relay.take_task(given);
    }

    fn send_stored(&self, frame: &str) {
        self.queue(frame, None);
    }

    fn acknowledge(&self, _: Option<&str>, _: &'static str) {}

    fn offer(&self, Delivery { frame, receipts, range, .. }: Delivery) -> Result<(), Failure> {
        if !self.is_open() {
            return Err(Failure::NoAddress);
        }
        if self.relay.backlog() >= limits::UNREAD_BYTES || !self.fits_share(frame.content.len()) {
            return Err(Failure::Busy);
        }
        receipts.report(range, Outcome::Written);
        let queued = Queued { receipts: receipts.clone(), range, outcome: Outcome::Failed(Failure::Unread) };
        self.queue(&frame.to_json(), Some(queued));
        Ok(())
    }

    fn confirm_read(&self) -> BoxFuture<'static, bool> {
        std::future::ready(self.is_open()).boxed()
    }
}
