//! Small tools for ordering and sharing work among tasks.

mod absences;
mod batcher;
mod listeners;
mod room;
mod stale;

use std::time::Duration;

pub use absences::Absences;
pub use batcher::{Batcher, Job};
pub use listeners::Listeners;
pub use room::Room;
pub use stale::Stale;
use tokio::time::{Interval, MissedTickBehavior};

/// A ticker that does not make up for the ticks that a pause made it miss.
pub fn every(period: Duration) -> Interval {
    let mut ticker = tokio::time::interval(period);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticker
}
