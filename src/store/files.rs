//! The part of the port that holds files: their records, their uses, and their contents in pieces.

use async_trait::async_trait;

use crate::model::{
    Result, Timestamp, UserId,
    file::{FileChange, FileRecord, FileState, FileUsage, FileUse},
};

/// Keeps a deletion within the time that a call may take.
pub(super) const PIECES_DELETED_AT_ONCE: i64 = 32;

#[async_trait]
pub trait StoredFiles: Send + Sync {
    /// Returns false, and changes nothing, if the id is taken.
    async fn add_file(&self, file: &FileRecord) -> Result<bool>;

    async fn files(&self, ids: &[String]) -> Result<Vec<FileRecord>>;

    /// The longest overdue first.
    async fn due_files(&self, by: Timestamp, limit: usize) -> Result<Vec<FileRecord>>;

    /// Changes a file if it is in `state` and, where `due` is given, is due just then. Says whether it was.
    async fn change_file(&self, id: &str, state: FileState, due: Option<Timestamp>, change: FileChange)
    -> Result<bool>;

    /// Deletes a file's uses, and then its record.
    async fn remove_file(&self, id: &str) -> Result<()>;

    /// Of the files that are charged anything.
    async fn file_usage(&self, owner: &UserId) -> Result<FileUsage>;

    /// Adds it, or replaces the one with its file and holder.
    async fn put_file_use(&self, file_use: &FileUse) -> Result<()>;

    /// Some of a file's uses, or of those that have `user` at either end.
    async fn file_uses(&self, file: &str, user: Option<&UserId>, limit: usize) -> Result<Vec<FileUse>>;

    /// Deletes a use, unless its `until` has changed.
    async fn remove_file_use(&self, file_use: &FileUse) -> Result<()>;

    /// Deletes all uses by these holders, and returns the ids of their files.
    async fn remove_file_holders(&self, holders: &[String]) -> Result<Vec<String>>;

    /// A piece never changes, so one whose number is taken is left out.
    async fn put_piece(&self, file: &str, number: u32, bytes: Vec<u8>) -> Result<()>;

    async fn piece(&self, file: &str, number: u32) -> Result<Option<Vec<u8>>>;

    /// Deletes some of a file's pieces. Says whether there were any.
    async fn delete_some_pieces(&self, file: &str) -> Result<bool>;
}
