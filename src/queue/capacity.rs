//! Keeps what waits in the store for one key under a limit, without counting it for every addition.
//!
//! Each node trusts its last count until it has added a twentieth of the limit. So one node keeps the limit exactly,
//! and several may each pass it by that much. Whoever keeps trying a key that is full causes next to no counting.

use std::{
    hash::Hash,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use futures_util::future::try_join_all;
use parking_lot::Mutex;

use crate::model::Result;

const TRUSTED_SHARE: u64 = 20;
const TRUSTED_FOR: Duration = Duration::from_mins(1);
/// A count refuses for this long with no look at the store.
const FRESH: Duration = Duration::from_millis(100);
/// A key that is full is counted again after this many times what its count took: soon if its head has moved, and
/// otherwise seldom.
const PAUSE_IF_MOVED: u32 = 10;
const PAUSE_IF_STILL: u32 = 200;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Amount {
    pub items: u64,
    pub bytes: u64,
}

impl std::ops::Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { items: self.items + other.items, bytes: self.bytes + other.bytes }
    }
}

impl Amount {
    fn one(bytes: usize) -> Self {
        Self { items: 1, bytes: bytes as u64 }
    }
}

/// What the store holds for a key.
pub trait Counter<K>: Sync {
    fn count(&self, key: &K) -> impl Future<Output = Result<Amount>> + Send;

    /// A cheap sign that changes when the oldest items leave. `None` if there is no such sign.
    fn head(&self, _: &K) -> impl Future<Output = Result<Option<u64>>> + Send {
        async { Ok(None) }
    }
}

#[derive(Clone, Copy)]
struct Usage {
    counted: Amount,
    added: Amount,
    counted_at: Instant,
    took: Duration,
    /// As of the count, if that found the key nearly full.
    head: Option<u64>,
    checked_at: Instant,
}

pub struct CapacityLimiter<K> {
    limit: Amount,
    usages: Mutex<HashMap<K, Usage>>,
}

impl<K: Hash + Eq + Clone + Sync> CapacityLimiter<K> {
    pub fn new(limit: Amount) -> Self {
        Self { limit, usages: Mutex::default() }
    }

    /// For each item with its key and bytes, whether it fits. Once one does not, no later one with that key does.
    pub async fn admit(&self, items: &[(&K, usize)], store: &impl Counter<K>) -> Result<Vec<bool>> {
        let mut wanted: HashMap<&K, Amount> = HashMap::default();
        for (key, bytes) in items {
            let amount = wanted.entry(key).or_default();
            *amount = *amount + Amount::one(*bytes);
        }
        let mut refreshes = Vec::new();
        for (key, wanted) in wanted {
            refreshes.push(self.refresh(key, wanted, store));
        }
        try_join_all(refreshes).await?;
        let (mut usages, mut full) = (self.usages.lock(), HashSet::default());
        let admit = |&(key, bytes): &(&K, usize)| {
            let Some(usage) = usages.get_mut(key) else { return true };
            let added = usage.added + Amount::one(bytes);
            let fits = !full.contains(key) && self.fits(usage.counted + added);
            if fits {
                usage.added = added;
            } else {
                full.insert(key.clone());
            }
            fits
        };
        Ok(items.iter().map(admit).collect())
    }

    /// Counts again, unless the last count will do for adding `wanted`.
    async fn refresh(&self, key: &K, wanted: Amount, store: &impl Counter<K>) -> Result<()> {
        let known = self.usages.lock().get(key).copied().filter(|usage| self.is_trusted(usage));
        if let Some(Usage { counted, added, counted_at, took, head, checked_at }) = known {
            let is_recent = checked_at.elapsed() < FRESH || counted_at.elapsed() < PAUSE_IF_MOVED * took;
            if self.fits(counted + added + wanted) || is_recent {
                return Ok(());
            }
            if head.is_some() && counted_at.elapsed() < PAUSE_IF_STILL * took && store.head(key).await? == head {
                self.usages.lock().get_mut(key).into_iter().for_each(|usage| usage.checked_at = Instant::now());
                return Ok(());
            }
        }
        let head = if known.is_some() { store.head(key).await? } else { None };
        let began = Instant::now();
        let counted = store.count(key).await?;
        let (now, mut usages) = (Instant::now(), self.usages.lock());
        if usages.len() == usages.capacity() {
            usages.retain(|_, usage| usage.counted_at.elapsed() < TRUSTED_FOR);
        }
        let usage =
            Usage { counted, added: Amount::default(), counted_at: now, took: now - began, head, checked_at: now };
        usages.insert(key.clone(), usage);
        Ok(())
    }

    fn fits(&self, amount: Amount) -> bool {
        amount.items <= self.limit.items && amount.bytes <= self.limit.bytes
    }

    fn is_trusted(&self, Usage { added, counted_at, .. }: &Usage) -> bool {
        let scaled = |added: u64| added.saturating_mul(TRUSTED_SHARE);
        self.fits(Amount { items: scaled(added.items), bytes: scaled(added.bytes) })
            && counted_at.elapsed() < TRUSTED_FOR
    }
}
