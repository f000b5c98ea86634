//! Small tools for ordering and sharing work among tasks.

mod absence_timer;
mod batcher;
mod capacity;
mod coalesce;
mod dirty_set;
mod listeners;

use std::time::Duration;

pub use absence_timer::AbsenceTimer;
pub use batcher::{Batcher, Job};
pub use capacity::{Amount, CapacityLimiter, Counter};
pub use coalesce::{Flush, coalesce, defer};
pub use dirty_set::DirtySet;
pub use listeners::Listeners;
use tokio::time::{Interval, MissedTickBehavior};

/// A ticker that does not make up for the ticks that a pause made it miss.
pub fn every(period: Duration) -> Interval {
    let mut ticker = tokio::time::interval(period);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticker
}
