//! Files, their uses and their pieces. The tables are in `files.sql`.

use async_trait::async_trait;
use rusqlite::{OptionalExtension, Row, params};

use super::{SqliteStore, list, number, parsed};
use crate::{
    model::{
        Result, Timestamp, UserId,
        file::{FileChange, FileRecord, FileState, FileUsage, FileUse},
    },
    store::files::{PIECES_DELETED_AT_ONCE, StoredFiles},
};

fn read_file(row: &Row) -> rusqlite::Result<FileRecord> {
    Ok(FileRecord {
        id: row.get(0)?,
        secret: row.get(1)?,
        owner: parsed(row, 2)?,
        name: row.get(3)?,
        location: parsed(row, 4)?,
        state: parsed(row, 5)?,
        charged: number(row, 6)?,
        size: number(row, 7)?,
        sha256: row.get(8)?,
        due: Timestamp(row.get(9)?),
    })
}

fn read_use(row: &Row) -> rusqlite::Result<FileUse> {
    let users = [parsed(row, 2)?, parsed(row, 3)?];
    Ok(FileUse { file: row.get(0)?, holder: row.get(1)?, users, until: Timestamp(row.get(4)?) })
}

#[async_trait]
impl StoredFiles for SqliteStore {
    async fn add_file(&self, file: &FileRecord) -> Result<bool> {
        let sql = "INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let FileRecord { id, secret, owner, name, location, state, charged, size, sha256, due } = file.clone();
        let (owner, charged, size) = (owner.to_string(), charged as i64, size as i64);
        let values = (id, secret, owner, name, location.name(), state.name(), charged, size, sha256, due.0);
        self.run(move |db| db.change(sql, values)).await
    }

    async fn files(&self, ids: &[String]) -> Result<Vec<FileRecord>> {
        let (sql, ids) = ("SELECT * FROM files WHERE id IN (SELECT value FROM json_each(?))", list(ids));
        self.run(move |db| db.rows(sql, [ids], read_file)).await
    }

    async fn due_files(&self, by: Timestamp, limit: usize) -> Result<Vec<FileRecord>> {
        let sql = "SELECT * FROM files WHERE due <= ? ORDER BY due LIMIT ?";
        self.run(move |db| db.rows(sql, [by.0, limit as i64], read_file)).await
    }

    async fn change_file(
        &self,
        id: &str,
        state: FileState,
        due: Option<Timestamp>,
        change: FileChange,
    ) -> Result<bool> {
        let sql =
            "UPDATE files SET state = coalesce(?, state), charged = coalesce(?, charged), size = coalesce(?, size),
            sha256 = coalesce(?, sha256), due = coalesce(?, due) WHERE id = ? AND state = ? AND due = coalesce(?, due)";
        let values = (
            change.state.map(FileState::name),
            change.charged.map(u64::cast_signed),
            change.size.map(u64::cast_signed),
            change.sha256,
            change.due.map(|due| due.0),
            id.to_owned(),
            state.name(),
            due.map(|due| due.0),
        );
        self.run(move |db| db.change(sql, values)).await
    }

    async fn remove_file(&self, id: &str) -> Result<()> {
        let (steps, id) = (["DELETE FROM file_uses WHERE file = ?", "DELETE FROM files WHERE id = ?"], id.to_owned());
        self.run(move |db| steps.into_iter().try_for_each(|sql| db.change(sql, params![id]).map(drop))).await
    }

    async fn file_usage(&self, owner: &UserId) -> Result<FileUsage> {
        let sql = "SELECT count(*), coalesce(sum(charged), 0) FROM files WHERE owner = ? AND charged > 0";
        let owner = owner.to_string();
        self.run(move |db| db.row(sql, [owner], |row| Ok(FileUsage { files: number(row, 0)?, bytes: number(row, 1)? })))
            .await
    }

    async fn put_file_use(&self, file_use: &FileUse) -> Result<()> {
        let FileUse { file, holder, users: [sender, recipient], until } = file_use.clone();
        let values = (file, holder, sender.to_string(), recipient.to_string(), until.0);
        self.run(move |db| db.change("REPLACE INTO file_uses VALUES (?, ?, ?, ?, ?)", values).map(drop)).await
    }

    async fn file_uses(&self, file: &str, user: Option<&UserId>, limit: usize) -> Result<Vec<FileUse>> {
        let sql = "SELECT * FROM file_uses WHERE file = ?1 AND (?2 IS NULL OR ?2 IN (sender, recipient)) LIMIT ?3";
        let values = (file.to_owned(), user.map(UserId::to_string), limit as i64);
        self.run(move |db| db.rows(sql, values, read_use)).await
    }

    async fn remove_file_use(&self, file_use: &FileUse) -> Result<()> {
        let sql = "DELETE FROM file_uses WHERE file = ? AND holder = ? AND until = ?";
        let values = (file_use.file.clone(), file_use.holder.clone(), file_use.until.0);
        self.run(move |db| db.change(sql, values).map(drop)).await
    }

    async fn remove_file_holders(&self, holders: &[String]) -> Result<Vec<String>> {
        let sql = "DELETE FROM file_uses WHERE holder IN (SELECT value FROM json_each(?)) RETURNING file";
        let holders = list(holders);
        self.run(move |db| db.rows(sql, [holders], |row| row.get(0))).await
    }

    async fn put_piece(&self, file: &str, number: u32, bytes: Vec<u8>) -> Result<()> {
        let values = (file.to_owned(), number, bytes);
        self.run(move |db| db.change("INSERT OR IGNORE INTO file_pieces VALUES (?, ?, ?)", values).map(drop)).await
    }

    async fn piece(&self, file: &str, number: u32) -> Result<Option<Vec<u8>>> {
        let (sql, values) = ("SELECT bytes FROM file_pieces WHERE file = ? AND number = ?", (file.to_owned(), number));
        self.run(move |db| db.row(sql, values, |row| row.get(0)).optional()).await
    }

    async fn delete_some_pieces(&self, file: &str) -> Result<bool> {
        let sql = "DELETE FROM file_pieces WHERE rowid IN (SELECT rowid FROM file_pieces WHERE file = ? LIMIT ?)";
        let values = (file.to_owned(), PIECES_DELETED_AT_ONCE);
        self.run(move |db| db.change(sql, values)).await
    }
}
