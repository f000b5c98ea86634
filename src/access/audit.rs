//! The audit trail. A node gathers entries and stores them in batches, so no call waits for it.

use std::{mem, sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{
    model::{
        Result, Timestamp,
        audit::{AuditEvent, Entry, Filter},
        json,
    },
    store::{Record, Store},
    telemetry,
};

const KIND: &str = "audit";
const BATCH_ENTRIES: usize = 500;
const BATCHES_READ: usize = 100;
/// While the store is away, this many wait. The trail then says how many more there were.
const MOST_WAITING: usize = 200_000;

#[derive(Debug, Clone, Copy)]
pub struct AuditSettings {
    pub enabled: bool,
    pub retention: Duration,
    /// How often the counts of messages are written.
    pub period: Duration,
}

#[derive(Default)]
struct Waiting {
    entries: Vec<Entry>,
    /// Where each refusal is among them, so that a flood of the same costs one entry.
    refusals: HashMap<AuditEvent, usize>,
    lost: u64,
}

pub struct AuditLog {
    pub settings: AuditSettings,
    node: String,
    store: Arc<dyn Store>,
    waiting: Mutex<Waiting>,
    /// A batch keeps its id until it is stored, since a write that failed may have happened.
    unwritten: tokio::sync::Mutex<Vec<(String, String)>>,
}

/// Batches sort by when they were made, which is no earlier than any of their entries.
pub fn place(time: Timestamp) -> String {
    format!("{:014}", time.0.max(0))
}

impl AuditLog {
    pub fn new(settings: AuditSettings, node: &str, store: Arc<dyn Store>) -> Self {
        let (waiting, unwritten) = Default::default();
        Self { settings, node: node.to_owned(), store, waiting, unwritten }
    }

    pub fn record(&self, audit_event: AuditEvent) {
        self.add(audit_event, 1, false);
    }

    pub fn record_refusal(&self, audit_event: AuditEvent, count: u64) {
        self.add(audit_event, count, true);
    }

    fn add(&self, mut audit_event: AuditEvent, count: u64, merges: bool) {
        if !self.settings.enabled {
            return;
        }
        audit_event.trace_id = audit_event.trace_id.or_else(telemetry::trace_id);
        let waiting = &mut *self.waiting.lock();
        if let Some(at) = merges.then(|| waiting.refusals.get(&audit_event)).flatten() {
            waiting.entries[*at].count += count;
        } else if waiting.entries.len() >= MOST_WAITING {
            waiting.lost += 1;
        } else {
            waiting.refusals.extend(merges.then(|| (audit_event.clone(), waiting.entries.len())));
            waiting.entries.push(Entry { at: Timestamp::now(), node: self.node.clone(), audit_event, count });
        }
    }

    /// An entry that stands for `count` messages.
    pub(super) fn record_count(&self, audit_event: AuditEvent, count: u64) {
        self.add(audit_event, count, false);
    }

    /// Whether whoever has many more entries should flush first.
    pub(super) fn is_piling_up(&self) -> bool {
        self.waiting.lock().entries.len() >= 4 * BATCH_ENTRIES
    }

    pub async fn flush(&self) -> Result<()> {
        let mut unwritten = self.unwritten.lock().await;
        self.write(&mut unwritten).await?;
        let Waiting { entries, lost, .. } = mem::take(&mut *self.waiting.lock());
        let (time, run) = (place(Timestamp::now()), rand::random::<u32>());
        let batch = |(number, some): (usize, &[Entry])| (format!("{time}-{run:08x}-{number:04}"), json::encode(&some));
        unwritten.extend(entries.chunks(BATCH_ENTRIES).enumerate().rev().map(batch));
        if lost > 0 {
            self.add(AuditEvent { outcome: "lost".to_owned(), ..AuditEvent::new("audit") }, lost, false);
        }
        self.write(&mut unwritten).await
    }

    async fn write(&self, batches: &mut Vec<(String, String)>) -> Result<()> {
        while let Some((id, json)) = batches.last() {
            self.store.swap_record(KIND, id, None, Some((0, json.clone()))).await?;
            batches.pop();
        }
        Ok(())
    }

    /// The leader's maintenance job.
    pub async fn expire(&self) -> Result<()> {
        self.store.delete_records_before(KIND, &place(Timestamp::now().minus(self.settings.retention))).await
    }

    /// The next batches after a place, each with its own place and the entries that match.
    pub async fn after(&self, place: &str, filter: &Filter) -> Result<Vec<(String, Vec<Entry>)>> {
        self.store
            .records_after(KIND, place, BATCHES_READ)
            .await?
            .into_iter()
            .map(|batch| read(batch, filter))
            .collect()
    }

    /// The newest entries before a place, newest first: whole batches, until there are `wanted` or `patience` is over.
    /// Returns the place to go on from, if there may be more.
    pub async fn before(
        &self,
        place: Option<String>,
        filter: &Filter,
        wanted: usize,
        patience: Duration,
    ) -> Result<(Vec<Entry>, Option<String>)> {
        let (began, first) = (std::time::Instant::now(), self::place(filter.since.unwrap_or_default()));
        let (mut found, mut next) = (Vec::new(), Some(place.unwrap_or_else(|| "~".to_owned())));
        while let Some(place) = next.take_if(|_| found.len() < wanted && began.elapsed() < patience) {
            for batch in self.store.records_before(KIND, &place, BATCHES_READ).await? {
                let (place, entries) = read(batch, filter)?;
                found.extend(entries.into_iter().rev());
                next = Some(place).filter(|place| *place >= first);
                if found.len() >= wanted {
                    break;
                }
            }
        }
        found.sort_by_key(|entry: &Entry| std::cmp::Reverse(entry.at));
        Ok((found, next))
    }
}

fn read(batch: Record, filter: &Filter) -> Result<(String, Vec<Entry>)> {
    let entries: Vec<Entry> = json::parse(&batch.json, KIND)?;
    Ok((batch.id, entries.into_iter().filter(|entry| filter.admits(entry)).collect()))
}
