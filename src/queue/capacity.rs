//! Keeps what waits in the store for one key under a limit, without counting it for every addition.
//!
//! Each node trusts its last count until it has added a twentieth of the limit. So one node keeps the limit exactly,
//! and several may each pass it by that much.

use std::{
    hash::Hash,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::future::try_join_all;
use parking_lot::Mutex;

use crate::model::Result;

const TRUSTED_SHARE: u64 = 20;
const TRUSTED_FOR: Duration = Duration::from_mins(1);
/// Only a count as fresh as this refuses anyone.
const FRESH: Duration = Duration::from_millis(100);

/// Items, and bytes.
pub type Amount = [u64; 2];

struct Usage {
    counted: Amount,
    added: Amount,
    at: Instant,
}

pub struct CapacityLimiter<K> {
    limit: Amount,
    usages: Mutex<HashMap<K, Usage>>,
}

fn sum(one: Amount, other: Amount) -> Amount {
    [one[0] + other[0], one[1] + other[1]]
}

impl<K: Hash + Eq + Clone> CapacityLimiter<K> {
    pub fn new(limit: Amount) -> Self {
        Self { limit, usages: Mutex::default() }
    }

    /// For each item with its key and bytes, whether it fits. Once one does not, no later one with that key does.
    pub async fn admit<'a, F: Future<Output = Result<Amount>>>(
        &self,
        items: &[(&'a K, usize)],
        count: impl Fn(&'a K) -> F,
    ) -> Result<Vec<bool>> {
        let mut wanted: HashMap<&K, Amount> = HashMap::default();
        for (key, bytes) in items {
            let amount = wanted.entry(key).or_default();
            *amount = sum(*amount, [1, *bytes as u64]);
        }
        let stale: Vec<_> = {
            let mut usages = self.usages.lock();
            if usages.len() == usages.capacity() {
                usages.retain(|_, usage| usage.at.elapsed() < TRUSTED_FOR);
            }
            wanted.retain(|key, wanted| !usages.get(key).is_some_and(|usage| self.trusts(usage, *wanted)));
            wanted.into_keys().collect()
        };
        let counts = try_join_all(stale.iter().map(|key| count(key))).await?;
        let (mut usages, mut full) = (self.usages.lock(), foldhash::HashSet::default());
        let usage = |counted| Usage { counted, added: [0; 2], at: Instant::now() };
        usages.extend(stale.into_iter().cloned().zip(counts.into_iter().map(usage)));
        let admit = |&(key, bytes): &(&'a K, usize)| {
            let Some(usage) = usages.get_mut(key) else { return true };
            let added = sum(usage.added, [1, bytes as u64]);
            let fits = !full.contains(key) && self.fits(sum(usage.counted, added));
            if fits {
                usage.added = added
            } else {
                _ = full.insert(key)
            }
            fits
        };
        Ok(items.iter().map(admit).collect())
    }

    fn fits(&self, amount: Amount) -> bool {
        amount[0] <= self.limit[0] && amount[1] <= self.limit[1]
    }

    fn trusts(&self, usage: &Usage, wanted: Amount) -> bool {
        let has_room = self.fits(sum(usage.counted, sum(usage.added, wanted)));
        self.fits(usage.added.map(|added| added.saturating_mul(TRUSTED_SHARE)))
            && usage.at.elapsed() < if has_room { TRUSTED_FOR } else { FRESH }
    }
}
