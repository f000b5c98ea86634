//! Files that are too large for a frame: who may read one, how much a user may store, and when one goes.
//!
//! A file is a record and numbered pieces. The record is written first and removed last, and always has a due time,
//! so the leader finds whatever a failure leaves behind.

mod bucket;
mod cleanup;
mod contents;
mod download;
mod fit;
mod inspection;
mod link;
mod quota;
mod upload;
mod uses;

use std::{sync::Arc, time::Duration};

pub use bucket::Bucket;
use contents::Contents;
pub use link::{Link, PATH, TextEnd, is_named_in, names_a_file};
use tokio::time::Instant;
pub use upload::Uploaded;
pub use uses::{MessageUse, TaskUse};

use crate::{
    access::Access,
    budget::{self, Budget, Charge, Pool, SMALL_BYTES},
    model::{
        Code, Error, Result, UserId,
        audit::AuditEvent,
        file::{FileRecord, FileState, Location},
        user::Identity,
    },
    store::Store,
};

/// What a transfer holds besides two copies of a piece.
const BUFFER_BYTES: usize = 2 << 20;
/// How many times a file that is smaller than a piece may be in memory at once.
const COPIES: u64 = 4;
const USES_COMPARED: usize = 1000;
const RECHECK: Duration = Duration::from_millis(100);

#[derive(Debug, Clone)]
pub struct FileSettings {
    /// The public URL of [`PATH`].
    pub url: String,
    /// How long a file is kept for its uploader, or for a live message.
    pub life: Duration,
    /// How long a transfer may make no progress.
    pub timeout: Duration,
}

pub struct Files {
    settings: FileSettings,
    store: Arc<dyn Store>,
    contents: Contents,
    access: Arc<Access>,
    budget: Arc<Budget>,
}

impl Files {
    pub fn new(
        settings: FileSettings,
        store: Arc<dyn Store>,
        bucket: Option<Bucket>,
        access: Arc<Access>,
        budget: Arc<Budget>,
    ) -> Arc<Self> {
        Arc::new(Self { settings, contents: Contents::new(store.clone(), bucket), store, access, budget })
    }

    /// A file that `who` has uploaded, or that one of its tasks or messages names. Any other looks like a missing one.
    pub async fn find(&self, who: &Identity, id: &str) -> Result<FileRecord> {
        let file = self.ready(id).await?;
        let is_allowed = self.access.may_read(Some(who), [&file.owner])
            || !self.store.file_uses(id, Some(&who.user), 1).await?.is_empty();
        if is_allowed {
            return Ok(file);
        }
        self.access.deny(audit_event("file.read", who, id), Code::Forbidden.because("the file is another user's"));
        Err(unknown_file())
    }

    /// The file of a URL, for whoever has that.
    pub async fn find_linked(&self, link: Link<'_>) -> Result<FileRecord> {
        Some(self.ready(link.id).await?).filter(|file| link.opens(file)).ok_or_else(unknown_file)
    }

    pub async fn delete(&self, who: &Identity, id: &str) -> Result<()> {
        let file = self.find(who, id).await?;
        if !self.access.may_read(Some(who), [&file.owner]) {
            // Anyone with the URL can name the file between agents of its own, which gives no right over it.
            let uses = self.store.file_uses(id, Some(&who.user), USES_COMPARED).await?;
            if uses.iter().all(|file_use| !file_use.users.contains(&file.owner)) {
                let refusal = Code::Forbidden
                    .because("only the uploader, and users whom it exchanged the file with, may delete it");
                return Err(self.access.deny(audit_event("file.delete", who, id), refusal));
            }
        }
        if self.mark_deleted(&file, None).await? {
            self.access.audit.record(audit_event("file.delete", who, id));
            // If this fails, the leader finishes it.
            _ = self.erase(&file).await;
        }
        Ok(())
    }

    async fn record(&self, id: &str) -> Result<Option<FileRecord>> {
        Ok(self.store.files(&[id.to_owned()]).await?.pop())
    }

    async fn ready(&self, id: &str) -> Result<FileRecord> {
        self.record(id).await?.filter(|file| file.state == FileState::Ready).ok_or_else(unknown_file)
    }

    fn url(&self, file: &FileRecord) -> String {
        format!("{}/{}", self.settings.url, Link { id: &file.id, secret: &file.secret })
    }

    /// Waits until a transfer fits the user's share of the node's memory.
    async fn wait_for_memory(&self, user: &UserId, location: Location, size: Option<u64>) -> Result<Charge> {
        let most = (2 * location.piece_bytes() + BUFFER_BYTES) as u64;
        let bytes = size.map_or(most, |size| size.saturating_mul(COPIES).clamp(SMALL_BYTES as u64, most));
        let (share, began) = (self.budget.share(Some(user)), Instant::now());
        loop {
            match share.reserve(Pool::Requests, bytes as usize) {
                Some(charge) => return Ok(charge),
                None if began.elapsed() >= self.settings.timeout => return Err(budget::exhausted()),
                None => share.wait(RECHECK).await,
            }
        }
    }
}

pub fn unknown_file() -> Error {
    Code::NotFound.because("there is no such file; it may have expired or been deleted")
}

fn audit_event(action: &str, who: &Identity, id: &str) -> AuditEvent {
    AuditEvent { target: Some(format!("files/{id}")), ..AuditEvent::new(action).by(who) }
}
