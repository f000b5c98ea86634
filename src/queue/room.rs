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

struct Tally {
    counted: Amount,
    added: Amount,
    at: Instant,
}

pub struct Room<K> {
    limit: Amount,
    tallies: Mutex<HashMap<K, Tally>>,
}

fn sum(one: Amount, other: Amount) -> Amount {
    [one[0] + other[0], one[1] + other[1]]
}

impl<K: Hash + Eq + Clone> Room<K> {
    pub fn new(limit: Amount) -> Self {
        Self { limit, tallies: Mutex::default() }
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
            let mut tallies = self.tallies.lock();
            if tallies.len() == tallies.capacity() {
                tallies.retain(|_, tally| tally.at.elapsed() < TRUSTED_FOR);
            }
            wanted.retain(|key, wanted| !tallies.get(key).is_some_and(|tally| self.trusts(tally, *wanted)));
            wanted.into_keys().collect()
        };
        let counts = try_join_all(stale.iter().map(|key| count(key))).await?;
        let (mut tallies, mut full) = (self.tallies.lock(), foldhash::HashSet::default());
        let tally = |counted| Tally { counted, added: [0; 2], at: Instant::now() };
        tallies.extend(stale.into_iter().cloned().zip(counts.into_iter().map(tally)));
        let admit = |&(key, bytes): &(&'a K, usize)| {
            let Some(tally) = tallies.get_mut(key) else { return true };
            let added = sum(tally.added, [1, bytes as u64]);
            let fits = !full.contains(key) && self.fits(sum(tally.counted, added));
            if fits {
                tally.added = added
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

    fn trusts(&self, tally: &Tally, wanted: Amount) -> bool {
        let has_room = self.fits(sum(tally.counted, sum(tally.added, wanted)));
        self.fits(tally.added.map(|added| added.saturating_mul(TRUSTED_SHARE)))
            && tally.at.elapsed() < if has_room { TRUSTED_FOR } else { FRESH }
    }
}
