//! Which live messages a client has read. A ping follows them and holds its own position in the stream, so its pong
//! shows that all before it was read. This is a pure state machine: positions and ticks go in, receipts come out.

use std::{collections::VecDeque, mem, sync::Arc};

use crate::sink::{Failure, MessageRange, Outcome, Receipts};

/// In a burst, a ping follows this many messages or bytes, so that a slow reader still gives signs of life.
const MESSAGES_PER_PING: u32 = 128;
const BYTES_PER_PING: u64 = 64 << 10;
/// What is kept of a message until it is read, here and on its sender's node.
const BYTES_PER_MESSAGE: usize = 64;

struct Tracked {
    receipts: Arc<dyn Receipts>,
    range: MessageRange,
    count: u32,
    /// The position behind its last message.
    end: u64,
}

/// How a client has got on since the last tick.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reading {
    /// It has read every live message. No more ticks are needed.
    Done,
    /// It is taking the bytes that come before the first ping.
    Progressing,
    Waiting,
}

#[derive(Default)]
pub struct ReadTracker {
    /// Oldest first. The first `written` of them have been written.
    tracked: VecDeque<Tracked>,
    written: usize,
    unread: usize,
    /// Whether the next message may join the last range.
    can_join: bool,
    last_ping: u64,
    unpinged: u32,
    /// Whether a ping has been sent since the last tick. Until then, one rides with the next write.
    has_pinged: bool,
    written_at_tick: u64,
    pub is_ticking: bool,
}

impl ReadTracker {
    pub fn bytes(&self) -> usize {
        self.unread * BYTES_PER_MESSAGE
    }

    /// Notes a message that ends at `end`. One that `stands_apart` may be dropped without those before it.
    /// Returns whether ticks must begin.
    #[inline]
    pub fn track(&mut self, receipts: &Arc<dyn Receipts>, range: MessageRange, end: u64, stands_apart: bool) -> bool {
        let may_join = mem::replace(&mut self.can_join, true) && !stands_apart;
        match self.tracked.back_mut() {
            Some(last)
                if may_join && last.range.recipient == range.recipient && Arc::ptr_eq(&last.receipts, receipts) =>
            {
                last.range.last = range.last;
                last.range.is_awaited |= range.is_awaited;
                last.count += 1;
                last.end = end;
            }
            _ => self.tracked.push_back(Tracked { receipts: receipts.clone(), range, count: 1, end }),
        }
        self.unread += 1;
        self.unpinged += 1;
        !mem::replace(&mut self.is_ticking, true)
    }

    /// Keeps the next message out of the last range.
    pub fn end_range(&mut self) {
        self.can_join = false;
    }

    pub fn is_ping_due_in_burst(&self, end: u64) -> bool {
        self.unpinged >= MESSAGES_PER_PING || end - self.last_ping >= BYTES_PER_PING
    }

    pub fn has_unpinged(&self) -> bool {
        self.unpinged > 0
    }

    pub fn is_ping_due(&self) -> bool {
        self.has_unpinged() && !self.has_pinged
    }

    pub fn pinged(&mut self, position: u64) {
        (self.last_ping, self.unpinged, self.has_pinged, self.can_join) = (position, 0, true, false);
    }

    pub fn written(&mut self, position: u64) {
        self.can_join = false;
        while let Some(next) = self.tracked.get(self.written).filter(|next| next.end <= position) {
            next.receipts.report(next.range, Outcome::Written);
            self.written += 1;
        }
    }

    /// `position` must have been written.
    pub fn read(&mut self, position: u64) {
        while let Some(first) = self.tracked.pop_front_if(|first| first.end <= position) {
            first.receipts.report(first.range, Outcome::Read);
            self.written -= 1;
            self.unread -= first.count as usize;
        }
    }

    /// Call it about once a second, after sending a ping if one is due.
    pub fn tick(&mut self, written: u64) -> Reading {
        self.has_pinged = false;
        let has_moved = mem::replace(&mut self.written_at_tick, written) != written;
        if self.tracked.is_empty() {
            *self = Self { last_ping: self.last_ping, ..Self::default() };
            Reading::Done
        } else if has_moved && self.written == 0 {
            Reading::Progressing
        } else {
            Reading::Waiting
        }
    }

    /// Fails the messages that end past `position`.
    pub fn fail_after(&mut self, position: u64, failure: Failure) {
        let kept = self.tracked.partition_point(|tracked| tracked.end <= position);
        self.fail(kept..self.tracked.len(), failure);
    }

    /// Fails the messages that were written, when no pong can come any more.
    pub fn fail_written(&mut self) {
        self.fail(0..self.written, Failure::Unread);
    }

    fn fail(&mut self, which: std::ops::Range<usize>, failure: Failure) {
        self.written -= which.end.min(self.written) - which.start.min(self.written);
        self.can_join = false;
        for failed in self.tracked.drain(which) {
            failed.receipts.report(failed.range, Outcome::Failed(failure));
            self.unread -= failed.count as usize;
        }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    /// What each message was reported as, by its number.
    #[derive(Default)]
    struct Log(Mutex<Vec<Vec<Outcome>>>);

    impl Receipts for Log {
        fn report(&self, range: MessageRange, outcome: Outcome) {
            (range.first..=range.last).for_each(|number| self.0.lock()[number as usize].push(outcome));
        }
    }

    #[test]
    fn every_message_ends_as_read_or_failed_and_none_is_read_before_its_pong() {
        for seed in 0..300 {
            let (mut rng, mut tracker, log) =
                (StdRng::seed_from_u64(seed), ReadTracker::default(), Arc::new(Log::default()));
            let receipts: Arc<dyn Receipts> = log.clone();
            // Message number n ends at position n + 1.
            let (mut end, mut written, mut ponged, mut pings) = (0, 0, 0, VecDeque::new());
            for _ in 0..100 {
                match rng.random_range(0..6) {
                    0..3 => {
                        log.0.lock().push(Vec::new());
                        let range = MessageRange {
                            recipient: [rng.random_range(0..2); 16],
                            first: end,
                            last: end,
                            is_awaited: true,
                        };
                        end += 1;
                        tracker.track(&receipts, range, end, rng.random_bool(0.1));
                    }
                    3 => {
                        tracker.pinged(end);
                        pings.push_back(end);
                    }
                    4 => {
                        written = rng.random_range(written..=end);
                        tracker.written(written);
                    }
                    _ => {
                        ponged = pings.pop_front_if(|ping| *ping <= written).unwrap_or(ponged);
                        tracker.read(ponged);
                    }
                }
            }
            tracker.fail_written();
            tracker.fail_after(0, Failure::Unread);
            assert_eq!(tracker.bytes(), 0);
            for (number, outcomes) in (0..).zip(&*log.0.lock()) {
                let is_right = match outcomes[..] {
                    [Outcome::Written, Outcome::Read] => number < ponged,
                    [Outcome::Written, Outcome::Failed(_)] => (ponged..written).contains(&number),
                    [Outcome::Failed(_)] => number >= ponged,
                    _ => false,
                };
                assert!(is_right, "seed {seed}, message {number}: {outcomes:?}");
            }
        }
    }
}
