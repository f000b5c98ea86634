//! When each chunk of each stream is due: at a fixed rate, with the streams spread evenly in time.

use std::time::{Duration, Instant};

pub const CHUNKS_PER_SECOND: u64 = 30;

#[derive(Clone, Copy)]
pub struct Schedule {
    pub began: Instant,
    pub streams: usize,
}

impl Schedule {
    pub fn due(self, stream: usize, number: u64) -> Instant {
        let streams = self.streams as u64;
        let place = number * streams + stream as u64;
        self.began + Duration::from_secs_f64(place as f64 / (CHUNKS_PER_SECOND * streams) as f64)
    }
}
