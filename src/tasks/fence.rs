//! Ends a stream whose node cannot: it is gone, cut off, or unsure of what it has stored.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::{
    change::StreamEnd,
    events::EventStore,
    snapshot::{Include, Snapshot},
    stream::{may_have_shown_ahead, no_progress},
};
use crate::{
    model::{
        Error, Result,
        task::{Segment, StreamLease, StreamProgress, TaskHeader},
    },
    store::{SegmentQuery, SegmentRow, Store},
};

const TRIES: usize = 50;

/// A dead node may leave thousands of streams, and each correction is read whole.
static CORRECTIONS: Semaphore = Semaphore::const_new(8);

/// How far a stream is stored, and whether it has been sealed there.
async fn progress(store: &dyn Store, task: &TaskHeader, lease: &StreamLease) -> Result<(StreamProgress, bool)> {
    let last = store.segments(&task.id, lease.series, SegmentQuery::LastBy(u64::MAX)).await?.pop();
    let is_sealed = last.as_ref().is_some_and(Segment::is_empty);
    Ok((last.and_then(|last| last.progress).unwrap_or_else(|| no_progress(task)), is_sealed))
}

/// A header to read by, which has what its open stream has stored so far. It is not one to write or to follow.
pub async fn with_stored_chunks(store: &dyn Store, task: Arc<TaskHeader>) -> Result<Arc<TaskHeader>> {
    let Some(lease) = &task.log.stream else { return Ok(task) };
    let (progress, _) = progress(store, &task, lease).await?;
    let mut task = Arc::unwrap_or_clone(task);
    task.log.close_stream(&progress, None);
    Ok(Arc::new(task))
}

/// Takes the place of the stream's next segment, so that its node can store and acknowledge no more.
pub async fn seal(
    store: &dyn Store,
    events: &Arc<EventStore>,
    task: &TaskHeader,
    lease: &StreamLease,
) -> Result<StreamEnd> {
    for _ in 0..TRIES {
        let (progress, is_sealed) = progress(store, task, lease).await?;
        let seal = SegmentRow::new(&task.id, lease.series, &Segment::seal(progress));
        if !is_sealed && store.add_segments(vec![seal]).await?.pop().transpose()? != Some(true) {
            continue;
        }
        let mut correction = None;
        if may_have_shown_ahead(task, &progress) {
            let _turn = CORRECTIONS.acquire().await;
            let mut stored = task.clone();
            stored.log.close_stream(&progress, None);
            let snapshot = Snapshot::open(events, &stored, progress.last, Include::NO_HISTORY).await?;
            correction = snapshot.artifacts(std::slice::from_ref(&lease.artifact_id)).await?.pop();
        }
        return Ok(StreamEnd { series: lease.series, progress, correction, preview: None });
    }
    Err(Error::unavailable("the task is being changed too often; try again"))
}
