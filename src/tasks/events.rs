//! Where a task's events are: in its header's tail, in the archive, or behind a stub in segments.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use moka::{policy::EvictionPolicy, sync::Cache};

use crate::{
    model::{
        Code, Error, Result, TaskId, Timestamp,
        task::{Event, Segment, SegmentRef, TaskHeader},
    },
    queue::{Batcher, Job},
    store::{SEGMENT_BYTES, SegmentQuery, SegmentRow, Store},
};

/// A larger event is stored apart from the header.
pub const INLINE_BYTES: usize = 4 << 10;
/// About how much of a stream is read at once.
const READ_BYTES: usize = 2 << 20;
/// Writes of larger segments have a queue of their own.
const LARGE_BYTES: usize = 256 << 10;
const CACHE_BYTES: u64 = 16 << 20;
const CACHE_LIFE: Duration = Duration::from_secs(2);
/// A new task is stored within this long of its message, or never.
const CREATION_TIME: Duration = Duration::from_mins(10);

impl Job for SegmentRow {
    fn size(&self) -> usize {
        self.bytes()
    }
}

pub(super) struct EventStore {
    store: Arc<dyn Store>,
    /// Large events, by their series. Most are read again right after they are written or first read.
    recent: Cache<(TaskId, u64), Arc<Event>>,
    writes: Batcher<bool, SegmentRow, bool>,
}

impl EventStore {
    pub fn new(store: Arc<dyn Store>) -> Arc<Self> {
        let recent = Cache::builder().eviction_policy(EvictionPolicy::lru()).time_to_live(CACHE_LIFE);
        let recent = recent.weigher(|_, event: &Arc<Event>| event.size as u32).max_capacity(CACHE_BYTES).build();
        Arc::new(Self { store, recent, writes: Batcher::default() })
    }

    /// Moves each large event of the tail to a series of its own, and leaves a stub. Returns those series.
    pub async fn store_apart(self: &Arc<Self>, task: &mut TaskHeader, series: fn(&Event) -> u64) -> Result<Vec<u64>> {
        let (mut all, mut rows) = (Vec::new(), Vec::new());
        for event in task.log.tail.iter_mut().filter(|event| event.stored.is_none() && event.size > INLINE_BYTES) {
            let series = series(event);
            let stub = event.stub(series);
            let segment = Segment::of_event(std::mem::replace(event, stub));
            let mut row = SegmentRow::new(&task.id, series, &segment);
            if row.bytes() > SEGMENT_BYTES {
                let limit = format!("a message or an artifact is at most {SEGMENT_BYTES} bytes as JSON");
                return Err(Code::TooLarge.because(limit));
            }
            row.check_at = (task.version == 1).then(|| Timestamp::now() + CREATION_TIME);
            task.log.segment_bytes += event.size;
            for whole in segment.into_events(event) {
                self.recent.insert((task.id.clone(), series), Arc::new(whole));
            }
            all.push(series);
            rows.push(row);
        }
        let write = |row: SegmentRow| self.writes.submit(row.bytes() > LARGE_BYTES, row, self, Self::write_all);
        try_join_all(rows.into_iter().map(write)).await.map(|_| all)
    }

    async fn write_all(self: Arc<Self>, _: bool, rows: Vec<SegmentRow>) -> Result<Vec<Result<bool>>> {
        self.store.add_segments(rows).await
    }

    /// Deletes what [`Self::store_apart`] stored for a version that lost. Whatever stays goes with its task.
    pub async fn discard(&self, task: &TaskId, series: &[u64]) {
        _ = try_join_all(series.iter().map(|series| self.store.delete_series(task, *series))).await;
    }

    pub async fn archive_tail(&self, task: &TaskHeader) -> Result<()> {
        self.store.archive_events(&task.id, &task.log.tail).await
    }

    /// The next entries of the log after event number `after`, up to those of this header: at least one, if there is
    /// one. Some may be stubs, and the first of those may begin before `after`.
    pub async fn entries(&self, task: &TaskHeader, after: u64) -> Result<Vec<Event>> {
        if after >= task.log.archived() {
            return Ok(task.log.tail.iter().filter(|entry| entry.number > after).cloned().collect());
        }
        let mut entries = self.store.events(&task.id, after).await?;
        entries.retain(|entry| entry.number <= task.log.events);
        entries.first().filter(|first| first.first() <= after + 1).ok_or_else(|| Error::unknown_task(&task.id))?;
        Ok(entries)
    }

    /// The next events behind an entry after number `after`, as far as they are stored.
    pub async fn read(&self, task: &TaskId, entry: &Event, after: u64) -> Result<Vec<Event>> {
        let Some(SegmentRef { series, first }) = entry.stored else { return Ok(vec![entry.clone()]) };
        let (from, key) = (first.max(after + 1), (task.clone(), series));
        if let Some(event) = self.recent.get(&key).filter(|event| event.number == from) {
            return Ok(vec![Event::clone(&event)]);
        }
        let usual_size = (entry.size / (entry.number + 1 - first) as usize).max(Event::FRAMING);
        let numbers = from..=entry.number.min(from + (READ_BYTES / usual_size) as u64);
        let mut segments = self.store.segments(task, series, SegmentQuery::Starting(numbers)).await?;
        if from > first && segments.first().is_none_or(|segment| segment.first > from) {
            segments = self.store.segments(task, series, SegmentQuery::LastBy(from)).await?;
        }
        let events = segments.into_iter().flat_map(|segment| segment.into_events(entry));
        let events: Vec<_> = events.filter(|event| (from..=entry.number).contains(&event.number)).collect();
        if let [event] = &events[..]
            && first == entry.number
            && event.size <= CACHE_BYTES as usize / 4
        {
            self.recent.insert(key, Arc::new(event.clone()));
        }
        Ok(events)
    }

    /// The same where the log is known to have them.
    pub async fn read_stored(&self, task: &TaskId, entry: &Event, after: u64) -> Result<Vec<Event>> {
        let events = self.read(task, entry, after).await?;
        if events.is_empty() { Err(Error::unknown_task(task)) } else { Ok(events) }
    }

    /// The one event that an entry is, or stands for.
    pub async fn whole(&self, task: &TaskId, entry: Event) -> Result<Event> {
        match entry.stored {
            None => Ok(entry),
            Some(_) => Ok(self.read_stored(task, &entry, 0).await?.swap_remove(0)),
        }
    }

    /// The entry that has event number `number`.
    pub async fn entry(&self, task: &TaskHeader, number: u64) -> Result<Event> {
        self.entries(task, number - 1).await?.into_iter().next().ok_or_else(|| Error::unknown_task(&task.id))
    }

    pub fn free_cache(&self) {
        self.recent.run_pending_tasks();
    }
}

/// About the most that one [`EventStore::read`] of this entry returns.
pub fn read_bytes(entry: &Event) -> usize {
    if entry.first() == entry.number { entry.size } else { entry.size.min(READ_BYTES) }
}
