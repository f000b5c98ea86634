//! How many bytes each user has registered: profiles, services and skills together.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Access, Protected};
use crate::model::{Code, Result, UserId, audit::AuditEvent, user::Identity};

#[derive(Default)]
pub struct StoredBytes(Mutex<HashMap<UserId, usize>>);

/// Counts bytes that are being stored, until it is dropped.
pub struct Reservation {
    stored: Arc<StoredBytes>,
    owner: UserId,
    bytes: usize,
}

impl StoredBytes {
    /// Returns the owner's new total.
    pub fn add(&self, owner: &UserId, bytes: usize) -> usize {
        let mut totals = self.0.lock();
        let total = totals.entry(owner.clone()).or_default();
        *total += bytes;
        *total
    }

    pub fn remove(&self, owner: &UserId, bytes: usize) {
        let mut totals = self.0.lock();
        let Some(total) = totals.get_mut(owner) else { return };
        *total = total.saturating_sub(bytes);
        if *total == 0 {
            totals.remove(owner);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.stored.remove(&self.owner, self.bytes);
    }
}

impl Access {
    /// Makes room for an entry to grow by `bytes`. One that does not grow always fits, even past the quota.
    pub fn reserve_bytes(&self, entry: &impl Protected, bytes: usize) -> Result<Reservation> {
        let target = entry.target();
        let owner = target.owner;
        let (most, total) = (self.quotas_of(owner).bytes, self.stored_bytes.add(owner, bytes));
        let reservation = Reservation { stored: self.stored_bytes.clone(), owner: owner.clone(), bytes };
        if bytes == 0 || total <= most {
            return Ok(reservation);
        }
        let error = Code::QuotaExceeded.because(format!(
            "this user's agents, services and skills may take {most} bytes, and would take {total}; remove some first"
        ));
        Err(self.deny(AuditEvent::new("register").by(&Identity::of(owner.clone())).on(target.kind, target.id), error))
    }
}
