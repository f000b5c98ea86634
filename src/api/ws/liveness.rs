//! When a client counts as gone. Time is counted in ticks, so a node that was paused does not blame its clients.

use std::time::Duration;

use crate::{
    sink::Sink,
    socket::{Close, Outbox, Reading},
};

/// After this many ping intervals of silence, or of a reader that takes nothing, the socket is closed.
const MISSED_PINGS: u8 = 3;
/// How often a client that has live messages to read is looked at.
pub(super) const READING_TICK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Liveness {
    silent: u8,
    stuck: u8,
    /// The reading ticks since its last sign of life.
    not_reading: u32,
}

impl Liveness {
    /// It has sent something, or we have held off reading it.
    pub fn heard(&mut self) {
        (self.silent, self.not_reading) = (0, 0);
    }

    /// Once in each ping interval.
    pub fn tick(&mut self, outbox: &Outbox) -> Option<Close> {
        self.stuck = if outbox.is_stuck() { self.stuck + 1 } else { 0 };
        self.silent += 1;
        if self.stuck >= MISSED_PINGS {
            return Some(Close::STALLED);
        }
        if !outbox.is_drained() {
            // A ping would wait behind the backlog, so the reader's progress is what counts.
            self.silent = self.silent.min(1);
        } else if self.silent > MISSED_PINGS {
            return Some(Close::SILENT);
        } else if self.silent > 1 {
            outbox.ping();
        }
        None
    }

    /// Once in each [`READING_TICK`], while there are live messages that it has not been seen to read.
    pub fn tick_reading(&mut self, outbox: &Outbox, reading: Reading, timeout: Duration) -> Option<Close> {
        self.not_reading = if reading == Reading::Waiting { self.not_reading + 1 } else { 0 };
        let close = if outbox.is_drained() { Close::SILENT } else { Close::STALLED };
        (READING_TICK * self.not_reading > timeout).then_some(close)
    }
}
