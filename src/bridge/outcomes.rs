//! Carries word of what became of live messages back to their senders' node, all of one batch of work in one record.

use std::{
    mem,
    sync::{Arc, Weak},
};

use bytes::{Buf, BufMut};
use parking_lot::Mutex;

use crate::{
    mesh::{Mesh, Method, Urgency},
    model::NodeId,
    queue::{Flush, coalesce, defer},
    sink::{Failure, MessageRange, Outcome, Receipts},
};

const ITEM_BYTES: usize = 33;
/// The places are part of the bus format.
const OUTCOMES: [Outcome; 8] = [
    Outcome::Written,
    Outcome::Read,
    Outcome::Failed(Failure::Unread),
    Outcome::Failed(Failure::NodeLost),
    Outcome::Failed(Failure::Busy),
    Outcome::Failed(Failure::Stalled),
    Outcome::Failed(Failure::NoAddress),
    Outcome::Failed(Failure::Superseded),
];

#[derive(Default)]
struct Unsent {
    bytes: Vec<u8>,
    is_awaited: bool,
}

pub struct Reporter {
    this: Weak<Self>,
    mesh: Arc<Mesh>,
    node: NodeId,
    unsent: Mutex<Unsent>,
    /// Held while a record is sent. A refusal must not be overtaken by a range that spans its number.
    sending: Mutex<()>,
}

impl Reporter {
    pub fn new(mesh: Arc<Mesh>, node: NodeId) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            mesh,
            node,
            unsent: Mutex::default(),
            sending: Mutex::default(),
        })
    }
}

impl Receipts for Reporter {
    fn report(&self, range: MessageRange, outcome: Outcome) {
        let mut item = [0; ITEM_BYTES];
        let mut out = &mut item[..];
        out.put_u8(OUTCOMES.iter().position(|known| *known == outcome).unwrap_or_default() as u8);
        out.put_slice(&range.recipient);
        out.put_u64(range.first);
        out.put_u64(range.last);
        let mut unsent = self.unsent.lock();
        let is_first = unsent.bytes.is_empty();
        unsent.bytes.extend_from_slice(&item);
        unsent.is_awaited |= range.is_awaited && outcome != Outcome::Read;
        drop(unsent);
        if let Some(this) = is_first.then(|| self.this.upgrade()).flatten() {
            coalesce(|| defer(this));
        }
    }
}

impl Flush for Reporter {
    fn flush(&self) {
        let _in_order = self.sending.lock();
        let Unsent { bytes, is_awaited } = mem::take(&mut *self.unsent.lock());
        let urgency = if is_awaited { Urgency::Prompt } else { Urgency::Soon };
        // If the link is down, that node tells its senders by itself.
        _ = self.mesh.send(self.node, Method::Outcomes, &[&bytes], urgency, None);
    }
}

pub fn read(record: &[u8]) -> impl Iterator<Item = (MessageRange, Outcome)> {
    record.as_chunks::<ITEM_BYTES>().0.iter().filter_map(|[outcome, rest @ ..]| {
        let (recipient, mut numbers) = rest.split_first_chunk()?;
        let range = MessageRange {
            recipient: *recipient,
            first: numbers.get_u64(),
            last: numbers.get_u64(),
            is_awaited: false,
        };
        Some((range, *OUTCOMES.get(usize::from(*outcome))?))
    })
}
