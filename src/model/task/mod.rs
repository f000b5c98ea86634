//! A task as it is stored: a small header that changes by compare-and-set, its details, and its numbered events.
//! What is large, or streamed, is stored once in segments, to which the events refer.

mod details;
mod event;
mod event_log;
mod header;
mod queue;
mod segment;

pub use details::{Chunk, Hook, TaskDetails};
pub use event::{Event, EventKind, Extras, SegmentRef};
pub use event_log::{EventLog, StreamLease};
pub use header::{Asks, Attempt, Holder, HookProgress, Requester, Stage, TaskHeader, TaskSummary, Webhooks};
pub use queue::{Place, TaskQueue};
pub use segment::{Segment, StreamProgress};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
