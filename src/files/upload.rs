//! Stores a stream of bytes as a file, a piece at a time.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Files, audit_event, inspection::FileInspection, link};
use crate::model::{
    Code, Error, Result, Timestamp, UserId,
    file::{FileChange, FileRecord, FileState, safe_name},
    limits,
    user::Identity,
};

/// How much is read before it is inspected and passed on.
const BLOCK_BYTES: usize = 1 << 20;
/// An upload of unknown length reserves a quarter more than it has stored, up to this, so that it seldom asks.
const MOST_RESERVED_AHEAD: u64 = 64 << 20;

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Uploaded {
    pub file_id: String,
    /// Works with no token, for as long as the file is kept.
    pub url: String,
    pub filename: String,
    /// Of what was stored, which differs from what was sent if inspection has redacted it. So does `sha256`.
    pub size: u64,
    pub sha256: String,
    /// When the file goes, unless a task or a message names it by then.
    pub expires_at: Timestamp,
}

struct Source {
    body: BoxStream<'static, Result<Bytes>>,
    /// Cancelled once nobody waits for the answer.
    abandoned: CancellationToken,
}

/// What has been stored of an upload.
#[derive(Default)]
struct Progress {
    pieces: u32,
    size: u64,
    digest: Sha256,
}

pub(super) fn lapsed() -> Error {
    Error::unavailable("the upload was given up, since the node could not reach the store for too long; try again")
}

fn check_size(size: u64) -> Result<()> {
    if size > limits::FILE_BYTES {
        return Err(Code::TooLarge.because(format!("a file is at most {} bytes", limits::FILE_BYTES)));
    }
    Ok(())
}

impl Files {
    /// `length` is that of `body`, where it is known.
    pub async fn upload(
        self: &Arc<Self>,
        who: Arc<Identity>,
        name: &str,
        length: Option<u64>,
        body: BoxStream<'static, Result<Bytes>>,
    ) -> Result<Uploaded> {
        let needed = length.unwrap_or_default().max(1);
        check_size(needed)?;
        self.check_quota(&who, needed).await?;
        let memory = self.wait_for_memory(&who.user, self.contents.location(), length).await?;
        let due = Timestamp::now() + self.settings.timeout;
        let file = self.new_record(link::file_id(&rand::random::<[u8; 16]>()), &who.user, name, due);
        let (this, source) = (self.clone(), Source { body, abandoned: CancellationToken::new() });
        let _abandon = source.abandoned.clone().drop_guard();
        // A task of its own is not dropped with the request, so it can delete what it has stored.
        let upload = tokio::spawn(async move {
            let outcome = this.receive(&who, file.clone(), needed, source).await;
            drop(memory);
            if let Err(error) = &outcome {
                this.discard(&file, error).await;
            }
            outcome
        });
        upload.await.map_err(|_| Error::unavailable("internal error"))?
    }

    pub(super) fn new_record(&self, id: String, owner: &UserId, name: &str, due: Timestamp) -> FileRecord {
        FileRecord {
            id,
            secret: link::new_secret(),
            owner: owner.clone(),
            name: safe_name(name),
            location: self.contents.location(),
            state: FileState::Uploading,
            charged: 0,
            size: 0,
            sha256: String::new(),
            due,
        }
    }

    async fn receive(&self, who: &Identity, mut file: FileRecord, needed: u64, source: Source) -> Result<Uploaded> {
        let file_id = file.id.clone();
        self.store.add_file(&file).await?;
        let Progress { size, digest, .. } = tokio::select! {
            copied = self.copy(who, &mut file, needed, source) => copied?,
            error = self.keep_alive(&file_id) => return Err(error),
        };
        let (sha256, expires_at) = (hex::encode(digest.finalize()), Timestamp::now() + self.settings.life);
        let ready = FileChange {
            state: Some(FileState::Ready),
            charged: Some(size.max(1)),
            size: Some(size),
            sha256: Some(sha256.clone()),
            due: Some(expires_at),
        };
        if !self.store.change_file(&file_id, FileState::Uploading, None, ready).await? {
            return Err(lapsed());
        }
        self.access.audit.record(audit_event("file.upload", who, &file_id));
        Ok(Uploaded { file_id, url: self.url(&file), filename: file.name, size, sha256, expires_at })
    }

    /// Puts off an upload's due time for as long as this node works on it. Returns only if the leader has taken it
    /// for broken.
    async fn keep_alive(&self, id: &str) -> Error {
        let lease = self.settings.timeout;
        loop {
            sleep(lease / 3).await;
            let later = FileChange::due(Timestamp::now() + lease);
            if self.store.change_file(id, FileState::Uploading, None, later).await == Ok(false) {
                return lapsed();
            }
        }
    }

    async fn copy(&self, who: &Identity, file: &mut FileRecord, needed: u64, mut source: Source) -> Result<Progress> {
        self.reserve(who, file, needed, needed).await?;
        let mut inspection = FileInspection::new(self.access.clone(), audit_event("inspect.file", who, &file.id));
        let (mut progress, mut pending, mut received) = (Progress::default(), Vec::new(), 0);
        let (piece_bytes, mut is_last) = (file.location.piece_bytes(), false);
        while !is_last {
            let mut block = Vec::new();
            is_last = self.read_block(&mut source, &mut block).await?;
            received += block.len() as u64;
            check_size(received)?;
            pending.append(&mut inspection.pass(block, is_last).await?);
            while pending.len() >= piece_bytes || (is_last && !pending.is_empty()) {
                let rest = pending.split_off(piece_bytes.min(pending.len()));
                let piece = std::mem::replace(&mut pending, rest);
                self.store_piece(who, file, &mut progress, piece).await?;
            }
        }
        Ok(progress)
    }

    /// Returns whether the body has ended.
    async fn read_block(&self, source: &mut Source, block: &mut Vec<u8>) -> Result<bool> {
        let patience = self.settings.timeout;
        while block.len() < BLOCK_BYTES {
            match source.abandoned.run_until_cancelled(timeout(patience, source.body.next())).await {
                Some(Ok(Some(bytes))) => block.extend_from_slice(&bytes?),
                Some(Ok(None)) => return Ok(true),
                Some(Err(_)) => {
                    let waited = humantime::format_duration(patience);
                    return Err(Code::InvalidRequest.because(format!("the upload stalled: nothing came for {waited}")));
                }
                None => return Err(Code::InvalidRequest.because("the upload was cut off")),
            }
        }
        Ok(false)
    }

    async fn store_piece(
        &self,
        who: &Identity,
        file: &mut FileRecord,
        progress: &mut Progress,
        piece: Vec<u8>,
    ) -> Result<()> {
        let size = progress.size + piece.len() as u64;
        check_size(size)?;
        if size > file.charged {
            self.reserve(who, file, size, size + (size / 4).min(MOST_RESERVED_AHEAD)).await?;
        }
        progress.digest.update(&piece);
        self.contents.put(file, progress.pieces, piece).await?;
        (progress.pieces, progress.size) = (progress.pieces + 1, size);
        Ok(())
    }

    /// Deletes what a broken upload has stored. Whatever fails here, the leader does when the record is due.
    async fn discard(&self, file: &FileRecord, cause: &Error) {
        let is_marked = self.mark_deleted(file, None).await == Ok(true);
        if is_marked && !cause.is_retryable() {
            _ = self.erase(file).await;
        } else if self.record(&file.id).await.is_ok_and(|now| now.is_none_or(|now| now.state != FileState::Ready)) {
            // A write that has failed may yet take effect, so any record stays for the leader to look again.
            _ = self.contents.delete(file).await;
        }
    }
}
