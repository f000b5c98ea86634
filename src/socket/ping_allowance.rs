//! A socket gets a ping behind its live messages about once a second. While traffic is light, a thread can afford one behind
//! every write, so that a client which reads a message and leaves at once is known to have read it.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// With its pong, a ping costs about as much as a message. At this pace they take well under 1% of a core.
const PACE: Duration = Duration::from_millis(4);
const BURST: u32 = 250;

thread_local! {
    /// When the allowance will be whole again.
    static WHOLE_AT: Cell<Instant> = Cell::new(Instant::now());
}

/// Whether this thread may send one more.
pub fn take() -> bool {
    let (now, whole_at) = (Instant::now(), WHOLE_AT.get());
    let has_room = whole_at < now + BURST * PACE;
    if has_room {
        WHOLE_AT.set(whole_at.max(now) + PACE);
    }
    has_room
}
