//! Rates, across the cluster and with no I/O in a call's way.
//!
//! Each node has a bucket with the whole rate, and takes from it what the other nodes say that they have used. Nodes
//! that spend the same allowance at once all go into debt, and pay it back.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::model::{AgentId, Code, Error, Result, UserId, json};

pub const ROUND: Duration = Duration::from_millis(50);
/// A bucket counts in millionths.
const UNIT: i64 = 1_000_000;
pub const HIGHEST_RATE: f64 = 1e10;
/// A node that uses less than this share of a rate does not tell the others.
const NEGLIGIBLE: f64 = 0.01;

/// What each user may use.
#[derive(Debug, Clone, Copy)]
pub struct Quotas {
    pub messages_per_s: f64,
    pub calls_per_s: f64,
    pub agents: usize,
    /// Of profiles, services and skills.
    pub bytes: usize,
    pub file_bytes: u64,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    pub messages_per_s: Option<f64>,
    pub calls_per_s: Option<f64>,
    pub agents: Option<usize>,
    pub bytes: Option<usize>,
    pub file_bytes: Option<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Overrides {
    pub users: BTreeMap<UserId, Override>,
    /// How many messages and tasks an agent takes in a second, from all callers together.
    pub agents: BTreeMap<AgentId, f64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Metered {
    Messages(UserId),
    Calls(UserId),
    Agent(AgentId),
}

impl Overrides {
    pub fn parse(text: &str) -> Result<Self> {
        if text.is_empty() { Ok(Self::default()) } else { json::parse(text, "") }
    }

    pub fn of(&self, user: &UserId, usual: Quotas) -> Quotas {
        let own = self.users.get(user).copied().unwrap_or_default();
        Quotas {
            messages_per_s: own.messages_per_s.unwrap_or(usual.messages_per_s),
            calls_per_s: own.calls_per_s.unwrap_or(usual.calls_per_s),
            agents: own.agents.unwrap_or(usual.agents),
            bytes: own.bytes.unwrap_or(usual.bytes),
            file_bytes: own.file_bytes.unwrap_or(usual.file_bytes),
        }
    }

    pub fn rate(&self, what: &Metered, usual: Quotas) -> Option<f64> {
        match what {
            Metered::Messages(user) => Some(self.of(user, usual).messages_per_s),
            Metered::Calls(user) => Some(self.of(user, usual).calls_per_s),
            Metered::Agent(agent) => self.agents.get(agent).copied(),
        }
    }
}

pub struct Meter {
    what: Metered,
    rate: f64,
    level: AtomicI64,
    /// Here, in this round.
    used: AtomicU64,
}

impl Meter {
    /// A second's worth, and at least one.
    fn capacity(rate: f64) -> i64 {
        if rate > 0. { (rate.max(1.) * UNIT as f64) as i64 } else { 0 }
    }

    /// How many may pass now, which is at least one.
    pub fn room(&self) -> Result<u64> {
        match self.level.load(Relaxed) {
            level @ UNIT.. => Ok((level / UNIT) as u64),
            level => Err(self.refusal(level)),
        }
    }

    pub fn spend(&self, count: u64) {
        self.used.fetch_add(count, Relaxed);
        self.debit(count);
    }

    pub fn debit(&self, count: u64) {
        self.level.fetch_sub(count as i64 * UNIT, Relaxed);
    }

    #[cold]
    fn refusal(&self, level: i64) -> Error {
        let (rate, wait) = (self.rate, (UNIT - level) as f64 / UNIT as f64 / self.rate + ROUND.as_secs_f64());
        let limit = match &self.what {
            Metered::Messages(_) => format!("this user may send {rate} live messages a second"),
            Metered::Calls(_) => format!("this user may make {rate} calls a second"),
            Metered::Agent(id) => format!("agent `{id}` takes {rate} messages and tasks a second"),
        };
        match wait.is_finite().then_some((wait * 1e3).ceil() as u32) {
            None => Code::QuotaExceeded.because(limit),
            Some(ms) => Error {
                retry_after_ms: Some(ms),
                ..Code::QuotaExceeded.because(format!("{limit}; try again in {ms} ms"))
            },
        }
    }
}

#[derive(Default)]
pub struct Meters(Mutex<HashMap<Metered, Arc<Meter>>>);

impl Meters {
    pub fn get(&self, what: Metered, rate: f64) -> Arc<Meter> {
        let mut meters = self.0.lock();
        meters.get(&what).filter(|meter| meter.rate == rate).cloned().unwrap_or_else(|| {
            let meter =
                Arc::new(Meter { what: what.clone(), rate, level: Meter::capacity(rate).into(), used: 0.into() });
            meters.insert(what, meter.clone());
            meter
        })
    }

    /// Returns what the other nodes should hear of.
    pub fn refill(&self, elapsed: Duration) -> Vec<(Metered, u64)> {
        let mut usage = Vec::new();
        self.0.lock().retain(|what, meter| {
            let (earned, used) = (meter.rate * elapsed.as_secs_f64(), meter.used.swap(0, Relaxed));
            usage.extend((used as f64 > earned * NEGLIGIBLE).then(|| (what.clone(), used)));
            let missing = Meter::capacity(meter.rate) - meter.level.load(Relaxed);
            meter.level.fetch_add(missing.min((earned * UNIT as f64) as i64), Relaxed);
            missing > 0 || Arc::strong_count(meter) > 1
        });
        usage
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_that_all_take_what_they_can_keep_to_the_rate_together() {
        for nodes in [1, 2, 8] {
            let (what, all) =
                (Metered::Calls("u".parse().unwrap()), (0..nodes).map(|_| Meters::default()).collect::<Vec<_>>());
            let (meters, mut passed): (Vec<_>, _) =
                (all.iter().map(|meters| meters.get(what.clone(), 100.)).collect(), 0);
            for _ in 0..1200 {
                for meter in &meters {
                    meter.room().into_iter().for_each(|room| (meter.spend(room), passed += room).1);
                }
                for (node, usage) in
                    all.iter().map(|meters| meters.refill(ROUND)).collect::<Vec<_>>().into_iter().enumerate()
                {
                    let others = || meters.iter().enumerate().filter(|(other, _)| *other != node);
                    usage.iter().for_each(|(_, used)| others().for_each(|(_, meter)| meter.debit(*used)));
                }
            }
            assert!((6000..=6200).contains(&passed), "{nodes} nodes let {passed} through in a minute");
        }
    }
}
