//! Keeps an agent's numbered reports in order across a failure. A report whose `sequence` is not the highest is taken
//! for a repeat, so one that overtook a failed one would make the retry of that vanish. So would the task's end.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use moka::sync::Cache;
use parking_lot::Mutex;

use super::change::{Change, Reporter};
use crate::model::{Error, Result, TaskId};

/// How long a report that failed is waited for.
const PATIENCE: Duration = Duration::from_mins(1);
/// As many as a socket may have in progress.
const MOST_FAILED: usize = 4096;
const MOST_TASKS: u64 = 100_000;

/// The numbered reports of one task that have failed, and have not come again.
struct Failed {
    by: Reporter,
    sequences: Mutex<BTreeSet<u64>>,
}

pub(super) struct Resends(Cache<TaskId, Arc<Failed>>);

impl Resends {
    pub fn new() -> Self {
        Self(Cache::builder().time_to_live(PATIENCE).max_capacity(MOST_TASKS).build())
    }

    pub fn note_failure(&self, id: &TaskId, change: &Change) {
        let Change::Report(by @ Reporter { sequence: Some(sequence), .. }, _) = change else { return };
        let failed = self.failed(id, by).unwrap_or_else(|| {
            let failed = Arc::new(Failed { by: by.clone(), sequences: Mutex::default() });
            self.0.insert(id.clone(), failed.clone());
            failed
        });
        let mut sequences = failed.sequences.lock();
        if sequences.len() < MOST_FAILED {
            sequences.insert(*sequence);
        }
    }

    pub fn is_waiting(&self, id: &TaskId) -> bool {
        self.0.contains_key(id)
    }

    /// Refuses a report for as long as an earlier one has yet to come again.
    pub fn admit(&self, id: &TaskId, change: &Change) -> Result<()> {
        let (by, report) = match change {
            Change::Report(by, report) => (by, report),
            Change::Take { holding: false, given: None, .. } => {
                // A new attempt has numbers of its own.
                self.0.invalidate(id);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let Some(failed) = self.failed(id, by) else { return Ok(()) };
        let Some(sequence) = by.sequence.or(report.is_last_word().then_some(u64::MAX)) else { return Ok(()) };
        let first = failed.sequences.lock().first().copied();
        if let Some(first) = first.filter(|first| *first < sequence) {
            self.note_failure(id, change);
            return Err(Error::unavailable(format!("the report with sequence {first} failed; send it again first")));
        }
        let mut sequences = failed.sequences.lock();
        sequences.remove(&sequence);
        if sequences.is_empty() {
            self.0.invalidate(id);
        }
        Ok(())
    }

    fn failed(&self, id: &TaskId, by: &Reporter) -> Option<Arc<Failed>> {
        let is_same_attempt = |other: &Reporter| by.attempt.zip(other.attempt).is_none_or(|(one, other)| one == other);
        self.0.get(id).filter(|failed| failed.by.agent == by.agent && is_same_attempt(&failed.by))
    }
}
