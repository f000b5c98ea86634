//! A numbered log of the ids that were written in a table. A node that may have missed news reads the log from where it
//! last was, and then only those records.
//!
//! An entry is stored before its write, so no crash leaves a write out of the log. A reader may therefore see an entry
//! before its write, or a higher number before a lower, and so it moves past a number only once that has settled.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use foldhash::HashSet;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::Store;
use crate::{
    background,
    model::{Result, Timestamp, json},
};

/// A write has ended, one way or the other, this long after its number was taken.
const SETTLED_AFTER: Duration = Duration::from_secs(30);
const RETENTION: Duration = Duration::from_mins(15);
/// A node that has not read the log for this long reads the whole table.
const LONGEST_ABSENCE: Duration = Duration::from_mins(10);
/// Allows for a write that has not settled, and for clocks that differ.
const CLOCK_MARGIN: Duration = Duration::from_mins(2);
/// The least time between two readings.
const PAUSE: Duration = Duration::from_secs(1);
const PAGE: usize = 100;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub id: String,
    /// The version that is written, if the table has versions.
    pub generation: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct LogEntry {
    at: Timestamp,
    changes: Vec<Change>,
}

/// What a copy must read again.
pub enum Missed {
    Everything,
    Changes(Vec<Change>),
}

/// The highest number that had been seen at some time.
#[derive(Clone, Copy)]
struct Position {
    at: Timestamp,
    number: u64,
}

#[derive(Default)]
struct Reader {
    /// When the whole table was last read.
    loaded_at: Timestamp,
    caught_up_at: Timestamp,
    /// All up to this number is in the copy.
    settled: u64,
    /// Oldest first.
    positions: VecDeque<Position>,
}

pub struct ChangeLog {
    kind: String,
    store: Arc<dyn Store>,
    /// The unsettled entries that need no reading, since their writes are known to be in the copy.
    applied: Mutex<HashSet<u64>>,
    reader: tokio::sync::Mutex<Reader>,
    is_stale: Notify,
}

fn record_id(number: u64) -> String {
    format!("{number:020}")
}

impl ChangeLog {
    /// A write that begins later than this after its entry needs another.
    pub const LONGEST_DELAY: Duration = Duration::from_secs(10);

    pub fn new(table: &str, store: Arc<dyn Store>) -> Self {
        let (applied, reader, is_stale) = Default::default();
        Self { kind: format!("changes-{table}"), store, applied, reader, is_stale }
    }

    /// Call it just before the write. Returns the entry's number.
    pub async fn record(&self, changes: Vec<Change>) -> Result<u64> {
        let number = self.store.take_numbers(1).await?;
        self.record_as(number, changes).await.map(|()| number)
    }

    /// With a number that has just been taken from the store.
    pub async fn record_as(&self, number: u64, changes: Vec<Change>) -> Result<()> {
        let entry = json::encode(&LogEntry { at: Timestamp::now(), changes });
        self.store.swap_record(&self.kind, &record_id(number), None, Some((0, entry))).await.map(drop)
    }

    pub fn mark_applied(&self, number: u64) {
        self.applied.lock().insert(number);
    }

    /// News may have been lost.
    pub fn mark_stale(&self) {
        self.is_stale.notify_one();
    }

    /// Catches up whenever news may have been lost, and often enough to keep its place in the log.
    pub async fn follow<F: Future<Output = Result<()>>>(&self, read: impl Fn(Missed) -> F) {
        loop {
            _ = timeout(SETTLED_AFTER, self.is_stale.notified()).await;
            if !background::report(self.catch_up(&read).await) {
                self.mark_stale();
            }
            sleep(PAUSE).await;
        }
    }

    /// Has `read` bring the copy up to date. The first time, that is with everything.
    pub async fn catch_up<F: Future<Output = Result<()>>>(&self, read: impl Fn(Missed) -> F) -> Result<()> {
        let (mut reader, began) = (self.reader.lock().await, Timestamp::now());
        if reader.caught_up_at < began.minus(LONGEST_ABSENCE) {
            read(Missed::Everything).await?;
            (reader.loaded_at, reader.caught_up_at) = (began, began);
            return Ok(());
        }
        let mut last = reader.settled;
        loop {
            let page = self.store.records_after(&self.kind, &record_id(last), PAGE).await?;
            for record in &page {
                last = record.id.parse().unwrap_or(last);
                let entry: LogEntry = json::parse(&record.json, &self.kind)?;
                if entry.at >= reader.loaded_at.minus(CLOCK_MARGIN) && !self.applied.lock().contains(&last) {
                    read(Missed::Changes(entry.changes)).await?;
                }
            }
            if page.len() < PAGE {
                break;
            }
        }
        let expired = reader.advance(began, Position { at: Timestamp::now(), number: last });
        self.applied.lock().retain(|number| *number > reader.settled);
        match expired {
            Some(number) => self.store.delete_records_before(&self.kind, &record_id(number + 1)).await,
            None => Ok(()),
        }
    }
}

impl Reader {
    /// Notes a reading that `began` then and has `reached` there. Returns a number up to which no node needs the log.
    fn advance(&mut self, began: Timestamp, reached: Position) -> Option<u64> {
        self.caught_up_at = began;
        let settled = self.positions.iter().take_while(|position| position.at <= began.minus(SETTLED_AFTER));
        self.settled = settled.last().map_or(self.settled, |position| position.number);
        if reached.number > self.positions.back().map_or(self.settled, |last| last.number) {
            self.positions.push_back(reached);
        }
        let expired = std::iter::from_fn(|| self.positions.pop_front_if(|first| first.at < began.minus(RETENTION)));
        expired.last().map(|position| position.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_moves_past_a_number_once_it_has_settled_and_frees_it_after_the_retention() {
        let mut reader = Reader::default();
        let mut read = |seconds: i64, number| {
            let at = Timestamp(seconds * 1000);
            (reader.advance(at, Position { at, number }), reader.settled)
        };
        assert_eq!([read(0, 5), read(29, 8), read(30, 8), read(59, 9)], [(None, 0), (None, 0), (None, 5), (None, 8)]);
        assert_eq!([read(901, 9), read(960, 9), read(990, 9)], [(Some(5), 9), (Some(9), 9), (None, 9)]);
    }
}
