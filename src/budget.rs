//! A node's budget of bytes for what is in flight, with a share for each user.
//!
//! A user has room while it holds less of a pool than is still free. So one user takes at most half, two take two
//! thirds, and however many are at their limit, a newcomer finds room.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::{Code, Error, UserId};

/// What is no larger than this may use the spare room.
pub const SMALL_BYTES: usize = 64 << 10;
/// What is read from the store for a client is in memory about this many times: as stored, as parsed, and as sent.
pub const ANSWER_COPIES: usize = 3;
/// Other users make room too, of which a share has no news.
const RECHECK: Duration = Duration::from_millis(100);
/// With the spare room, a user may hold this many times what is free.
const SPARE_FACTOR: usize = 4;
const RETRY_AFTER_MS: u32 = 1000;

/// Each has a budget of its own, so that none can block what would empty another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pool {
    /// What waits for a user's sockets, requests and remote agents to take it.
    Unread,
    /// Small commands, while they are read and carried out.
    Commands,
    LargeCommands,
    /// The bodies of HTTP requests, until they are answered.
    Requests,
    /// Live messages that wait for a congested link to another node.
    Bus,
}

impl Pool {
    pub const ALL: [Self; 5] = [Self::Unread, Self::Commands, Self::LargeCommands, Self::Requests, Self::Bus];

    pub fn name(self) -> &'static str {
        ["unread", "commands", "large_commands", "requests", "bus"][self as usize]
    }

    fn percent(self) -> usize {
        [40, 10, 20, 25, 5][self as usize]
    }
}

type Counts = [AtomicUsize; Pool::ALL.len()];

pub struct Budget {
    bytes: usize,
    used: Counts,
    /// Those with no token have one share between them.
    shares: Mutex<HashMap<Option<UserId>, Weak<Share>>>,
}

pub struct Share {
    budget: Arc<Budget>,
    used: Counts,
    is_awaited: AtomicBool,
    freed: Notify,
}

/// Bytes that count against a share until it is dropped.
pub struct Charge {
    share: Arc<Share>,
    pool: Pool,
    bytes: usize,
}

impl Budget {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { bytes, used: Counts::default(), shares: Mutex::default() })
    }

    pub fn limit(&self, pool: Pool) -> usize {
        self.bytes / 100 * pool.percent()
    }

    pub fn used(&self, pool: Pool) -> usize {
        self.used[pool as usize].load(Relaxed)
    }

    pub fn share(self: &Arc<Self>, user: Option<&UserId>) -> Arc<Share> {
        let mut shares = self.shares.lock();
        if shares.len() == shares.capacity() {
            shares.retain(|_, share| share.strong_count() > 0);
        }
        let known = shares.entry(user.cloned()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let (used, is_awaited, freed) = Default::default();
            let share = Arc::new(Share { budget: self.clone(), used, is_awaited, freed });
            *known = Arc::downgrade(&share);
            share
        })
    }
}

impl Share {
    pub fn used(&self, pool: Pool) -> usize {
        self.used[pool as usize].load(Relaxed)
    }

    fn free(&self, pool: Pool) -> usize {
        self.budget.limit(pool).saturating_sub(self.budget.used(pool))
    }

    /// Whether the user would be within its share with `bytes` more.
    pub fn has_room(&self, pool: Pool, bytes: usize) -> bool {
        self.used(pool) + bytes <= self.free(pool).saturating_sub(bytes) && self.free(pool) > 0
    }

    /// For what is small, so that a user's own bulk does not stop it.
    pub fn has_spare_room(&self, pool: Pool) -> bool {
        self.used(pool) < SPARE_FACTOR * self.free(pool)
    }

    /// The most that one user can ever hold.
    pub fn most(&self, pool: Pool) -> usize {
        self.budget.limit(pool) / 2
    }

    /// Counts bytes that are there already, whether or not they fit.
    pub fn charge(self: &Arc<Self>, pool: Pool, bytes: usize) -> Charge {
        let mut charge = Charge { share: self.clone(), pool, bytes: 0 };
        charge.resize(bytes);
        charge
    }

    pub fn reserve(self: &Arc<Self>, pool: Pool, bytes: usize) -> Option<Charge> {
        self.has_room(pool, bytes).then(|| self.charge(pool, bytes))
    }

    /// Waits until some of this user's bytes are freed. Other users' make room too, so it waits at most `longest`.
    pub async fn wait(&self, longest: Duration) {
        let freed = self.freed.notified();
        self.is_awaited.store(true, Relaxed);
        _ = tokio::time::timeout(longest, freed).await;
    }
}

/// The error for what does not fit, and cannot wait.
pub fn exhausted() -> Error {
    let error = Code::QuotaExceeded.because("this user has too many bytes in flight on this node; try again");
    Error { retry_after_ms: Some(RETRY_AFTER_MS), ..error }
}

impl Charge {
    pub fn share(&self) -> &Arc<Share> {
        &self.share
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Waits until the user is within its share, unless `bytes` is small, and then counts them though they may not fit.
    /// What is larger than any share counts as half the pool, and waits until that much is free, so it comes alone.
    pub async fn grow_when_free(&mut self, bytes: usize) {
        let (share, pool) = (self.share.clone(), self.pool);
        let has_room = || share.has_room(pool, 0) && (bytes <= share.most(pool) || share.free(pool) > share.most(pool));
        while bytes > ANSWER_COPIES * SMALL_BYTES && !has_room() {
            share.wait(RECHECK).await;
        }
        self.resize(bytes.min(share.most(pool) + 1));
    }

    pub fn resize(&mut self, bytes: usize) {
        let (before, share, pool) = (std::mem::replace(&mut self.bytes, bytes), &*self.share, self.pool);
        if bytes == before {
            return;
        }
        for counts in [&share.used, &share.budget.used] {
            counts[pool as usize].fetch_add(bytes.wrapping_sub(before), Relaxed);
        }
        if bytes < before && share.is_awaited.load(Relaxed) && share.has_room(pool, 0) {
            share.is_awaited.store(false, Relaxed);
            share.freed.notify_waiters();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_who_take_all_that_they_can_leave_room_for_the_next() {
        let (budget, pool) = (Budget::new(250_000_000), Pool::Unread);
        let shares: Vec<_> = (0..20).map(|user| budget.share(Some(&format!("u{user}").parse().unwrap()))).collect();
        let mut held: Vec<_> = std::iter::from_fn(|| shares[0].reserve(pool, 1000)).collect();
        assert_eq!(budget.used(pool), budget.limit(pool) / 2);
        held.clear();
        let mut round = || shares.iter().filter_map(|share| share.reserve(pool, 1000)).map(|it| held.push(it)).count();
        while round() > 0 {}
        assert!(budget.share(None).has_room(pool, 1_000_000));
        held.clear();
        assert_eq!(budget.used(pool), 0);
    }
}
