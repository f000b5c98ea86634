//! A reliable byte stream between two nodes, over a bus that may lose, repeat or delay what it carries.
//!
//! This is a pure state machine: batches and elapsed time go in, batches and bytes come out.
//!
//! Bytes are numbered, and kept until the peer confirms them. Nothing is sent again blindly: every batch, even an
//! empty one, says how far its sender has got, so the receiver sees a gap and asks. When either side gives up, it
//! starts a higher *epoch*, and both then begin again from nothing.

use std::{mem, time::Duration};

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::model::NodeId;

/// The format of batches that this build writes and reads.
pub const FORMAT: u8 = 2;
const HEADER_BYTES: usize = 48;
const BATCH_BYTES: usize = 256 << 10;
const PRESSING_BYTES: u64 = 16 << 10;
/// Up to this much is confirmed only with the next tick, or by a batch that leaves anyway.
const UNREPORTED_BYTES: u64 = 16 << 10;
const HEARTBEAT: Duration = Duration::from_millis(400);
/// How long a peer may be silent, while the bus works, before it counts as dead.
pub const SILENCE: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Header {
    pub from: NodeId,
    epoch: u64,
    /// Whether the sender has heard from us in this epoch.
    pub up: bool,
    /// The number of the payload's first byte.
    offset: u64,
    /// How often the sender has gone back to send bytes again.
    round: u32,
    /// How many of our bytes the sender has.
    received: u64,
    /// The round in which it saw a gap.
    gap: Option<u32>,
}

impl Header {
    /// The first bytes give the format, the oldest format that can read it, and the header's length. A later format
    /// can so add fields, and still run beside this one.
    fn write(&self, out: &mut Vec<u8>) {
        out.put_slice(&[FORMAT, FORMAT, HEADER_BYTES as u8, self.up.into(), self.gap.is_some().into(), 0, 0, 0]);
        [self.from.0, self.epoch, self.offset, self.received].into_iter().for_each(|field| out.put_u64(field));
        [self.round, self.gap.unwrap_or(0)].into_iter().for_each(|field| out.put_u32(field));
    }

    /// Leaves the payload in `batch`. `None` means a format that this build cannot read.
    pub fn read(batch: &mut Bytes) -> Option<Self> {
        let &[format, readable_by, length, up, has_gap, ..] = batch.first_chunk::<8>()?;
        if !(readable_by..=format).contains(&FORMAT) || !(HEADER_BYTES..=batch.len()).contains(&length.into()) {
            return None;
        }
        let mut fields = &batch[8..];
        let [from, epoch, offset, received] = [(); 4].map(|()| fields.get_u64());
        let [round, gap] = [(); 2].map(|()| fields.get_u32());
        batch.advance(length.into());
        Some(Self {
            from: NodeId(from),
            epoch,
            up: up == 1,
            offset,
            round,
            received,
            gap: (has_gap == 1).then_some(gap),
        })
    }
}

/// What a batch brought, in the order in which to act on it.
#[derive(Debug, Default, PartialEq)]
pub struct Arrival {
    /// The stream that was running is over. Whatever it had not confirmed is in doubt.
    pub ended: bool,
    pub began: bool,
    /// The peer has seen a gap, and what it lacks is to be sent again.
    pub resends: bool,
    pub bytes: Bytes,
}

#[derive(Debug, Default)]
pub struct Link {
    epoch: u64,
    up: bool,
    /// Our bytes, from number `confirmed` on.
    unconfirmed: BytesMut,
    confirmed: u64,
    sent: u64,
    round: u32,
    received: u64,
    /// How much of `received` the peer has been told of.
    reported: u64,
    gap: Option<u32>,
    /// Whether the peer needs a batch, even an empty one.
    owes_batch: bool,
    since_sent: Duration,
    since_heard: Duration,
    /// The part of `since_heard` in which the bus worked.
    silence: Duration,
    since_progress: Duration,
}

impl Link {
    /// `epoch` is random, so that a peer which remembers an earlier link is not taken for this one's.
    pub fn new(epoch: u64) -> Self {
        Self { epoch, owes_batch: true, ..Self::default() }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Only a link that is up takes bytes.
    pub fn is_up(&self) -> bool {
        self.up
    }

    pub fn backlog(&self) -> usize {
        self.unconfirmed.len()
    }

    pub fn since_heard(&self) -> Duration {
        self.since_heard
    }

    /// Whether so much waits to be sent or confirmed that the next batch should not wait for company.
    pub fn is_pressing(&self) -> bool {
        self.end() - self.sent > PRESSING_BYTES || self.received - self.reported > 16 * PRESSING_BYTES
    }

    pub fn owes_batch(&self) -> bool {
        self.owes_batch || self.sent < self.end()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.unconfirmed.extend_from_slice(bytes);
    }

    fn end(&self) -> u64 {
        self.confirmed + self.unconfirmed.len() as u64
    }

    /// The next batch to publish, with at most `window` bytes unconfirmed on the bus.
    pub fn next_batch(&mut self, from: NodeId, window: usize) -> Option<Vec<u8>> {
        let start = (self.sent - self.confirmed) as usize;
        let end = self.unconfirmed.len().min(window).min(start + BATCH_BYTES).max(start);
        if start == end && !self.owes_batch {
            return None;
        }
        let mut batch = Vec::with_capacity(HEADER_BYTES + end - start);
        let Self { epoch, up, sent: offset, round, received, .. } = *self;
        Header { from, epoch, up, offset, round, received, gap: self.gap.take() }.write(&mut batch);
        batch.extend_from_slice(&self.unconfirmed[start..end]);
        self.sent += (end - start) as u64;
        (self.owes_batch, self.reported, self.since_sent) = (false, received, Duration::ZERO);
        Some(batch)
    }

    pub fn receive(&mut self, header: Header, mut payload: Bytes) -> Arrival {
        let mut arrival = Arrival::default();
        if header.epoch > self.epoch {
            // A peer that is up in an epoch which we never saw remembers a link that we have forgotten.
            arrival.ended = self.restart(header.epoch + u64::from(header.up));
        }
        if header.epoch < self.epoch || header.received > self.end() {
            self.owes_batch = true;
            return arrival;
        }
        arrival.began = !mem::replace(&mut self.up, true);
        let unreported = self.received - self.reported + payload.len() as u64;
        self.owes_batch |= !header.up || unreported > UNREPORTED_BYTES;
        (self.since_heard, self.silence) = (Duration::ZERO, Duration::ZERO);

        if header.received > self.confirmed {
            self.unconfirmed.advance((header.received - self.confirmed) as usize);
            (self.confirmed, self.sent) = (header.received, self.sent.max(header.received));
            self.since_progress = Duration::ZERO;
        }
        arrival.resends = header.gap == Some(self.round);
        if arrival.resends {
            (self.sent, self.round) = (self.confirmed, self.round.wrapping_add(1));
        }

        if header.offset > self.received {
            (self.gap, self.owes_batch) = (Some(header.round), true);
        } else {
            payload.advance(((self.received - header.offset) as usize).min(payload.len()));
            self.received += payload.len() as u64;
            arrival.bytes = payload;
        }
        arrival
    }

    /// Lets time pass. Returns whether the stream ended, as it does when it gets nowhere for `patience`.
    pub fn tick(&mut self, elapsed: Duration, bus_works: bool, bus_timeout: Duration) -> bool {
        self.since_sent += elapsed;
        self.since_heard += elapsed;
        self.silence += if bus_works { elapsed } else { Duration::ZERO };
        if self.unconfirmed.is_empty() {
            // Gives back the memory of a burst.
            (self.unconfirmed, self.since_progress) = (BytesMut::new(), Duration::ZERO);
        } else {
            self.since_progress += elapsed;
        }
        self.owes_batch |=
            self.received > self.reported || self.since_sent >= HEARTBEAT || self.since_progress > elapsed;
        let lost = self.silence >= SILENCE || self.since_heard.max(self.since_progress) >= bus_timeout;
        self.up && lost && self.give_up()
    }

    /// Ends the stream. Returns whether one was running.
    pub fn give_up(&mut self) -> bool {
        self.restart(self.epoch + 1)
    }

    fn restart(&mut self, epoch: u64) -> bool {
        mem::replace(self, Self::new(epoch)).up
    }
}

#[cfg(test)]
#[path = "link_tests.rs"]
mod tests;
