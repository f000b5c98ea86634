//! Each user's quota of bytes in files. An upload writes what it needs into its record, and then adds up all the
//! user's records. Of two that do so at once, on any nodes, at least one sees the other.

use std::time::Duration;

use super::{Files, upload::lapsed};
use crate::model::{
    Code, Error, Result,
    audit::AuditEvent,
    file::{FileChange, FileRecord, FileState},
    limits,
    user::Identity,
};

const TRIES: u32 = 8;
const LONGEST_BACK_OFF_MS: u64 = 25;

impl Files {
    /// Refuses a new file that cannot fit, at the cost of no write.
    pub(super) async fn check_quota(&self, who: &Identity, needed: u64) -> Result<()> {
        let usage = self.store.file_usage(&who.user).await?;
        if usage.files >= limits::USER_FILES {
            let message = format!("this user may have {} files; delete some first", limits::USER_FILES);
            return Err(self.deny_upload(who, message));
        }
        self.room(who, usage.bytes, needed).map(drop)
    }

    /// Raises what an upload is charged to at least `needed`, and as near to `wanted` as the quota allows.
    pub(super) async fn reserve(&self, who: &Identity, file: &mut FileRecord, needed: u64, wanted: u64) -> Result<()> {
        for attempt in 1..=TRIES {
            let others = self.store.file_usage(&who.user).await?.bytes.saturating_sub(file.charged);
            let granted = self.room(who, others, needed)?.min(wanted);
            self.set_charge(file, granted).await?;
            if self.store.file_usage(&who.user).await?.bytes <= self.access.file_quota(&who.user) {
                file.charged = granted;
                return Ok(());
            }
            // Others took the same room meanwhile. Each gives it back and waits its own time, so that one gets it.
            self.set_charge(file, file.charged).await?;
            let wait = Duration::from_millis(rand::random_range(1..=LONGEST_BACK_OFF_MS));
            tokio::time::sleep(wait * attempt).await;
        }
        let message = "this user's other uploads are taking the rest of its quota of bytes in files".to_owned();
        Err(self.deny_upload(who, message))
    }

    /// What is left beside the bytes of the user's `others`, if that is enough.
    fn room(&self, who: &Identity, others: u64, needed: u64) -> Result<u64> {
        let quota = self.access.file_quota(&who.user);
        quota.checked_sub(others).filter(|room| *room >= needed).ok_or_else(|| {
            let total = others + needed;
            let message =
                format!("this user's files may take {quota} bytes, and would take {total}; delete some first");
            self.deny_upload(who, message)
        })
    }

    async fn set_charge(&self, file: &FileRecord, bytes: u64) -> Result<()> {
        let change = FileChange { charged: Some(bytes), ..FileChange::default() };
        self.store.change_file(&file.id, FileState::Uploading, None, change).await?.then_some(()).ok_or_else(lapsed)
    }

    fn deny_upload(&self, who: &Identity, message: String) -> Error {
        self.access.deny(AuditEvent::new("file.upload").by(who), Code::QuotaExceeded.because(message))
    }
}
