//! Records and blobs.

use async_trait::async_trait;
use rusqlite::{Row, params};

use super::{SqliteStore, list};
use crate::{
    model::Result,
    store::{Record, Records},
};

fn record(row: &Row) -> rusqlite::Result<Record> {
    Ok(Record { id: row.get(0)?, stamp: row.get(1)?, json: row.get(2)? })
}

#[async_trait]
impl Records for SqliteStore {
    async fn swap_record(&self, kind: &str, id: &str, old: Option<i64>, new: Option<(i64, String)>) -> Result<bool> {
        let (kind, id) = (kind.to_owned(), id.to_owned());
        self.run(move |db| match (old, new) {
            (None, Some((stamp, json))) => {
                db.change("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?)", params![kind, id, stamp, json])
            }
            (Some(_), Some((stamp, json))) => db.change(
                "UPDATE records SET stamp = ?, json = ? WHERE kind = ? AND id = ? AND stamp = ?",
                params![stamp, json, kind, id, old],
            ),
            (_, None) => {
                db.change("DELETE FROM records WHERE kind = ? AND id = ? AND stamp = ?", params![kind, id, old])
            }
        })
        .await
    }

    async fn records(&self, kind: &str, ids: &[String]) -> Result<Vec<Record>> {
        let sql = "SELECT id, stamp, json FROM records WHERE kind = ? AND id IN (SELECT value FROM json_each(?))";
        let params = [kind.to_owned(), list(ids)];
        self.run(move |db| db.rows(sql, params, record)).await
    }

    async fn records_after(&self, kind: &str, after: &str, limit: usize) -> Result<Vec<Record>> {
        let sql = "SELECT id, stamp, json FROM records WHERE kind = ? AND id > ? ORDER BY id LIMIT ?";
        let params = (kind.to_owned(), after.to_owned(), limit as i64);
        self.run(move |db| db.rows(sql, params, record)).await
    }

    async fn records_before(&self, kind: &str, before: &str, limit: usize) -> Result<Vec<Record>> {
        let sql = "SELECT id, stamp, json FROM records WHERE kind = ? AND id < ? ORDER BY id DESC LIMIT ?";
        let params = (kind.to_owned(), before.to_owned(), limit as i64);
        self.run(move |db| db.rows(sql, params, record)).await
    }

    async fn delete_records_before(&self, kind: &str, before: &str) -> Result<()> {
        let params = [kind.to_owned(), before.to_owned()];
        self.run(move |db| db.change("DELETE FROM records WHERE kind = ? AND id < ?", params).map(drop)).await
    }

    async fn stamps(&self, kind: &str) -> Result<Vec<(String, i64)>> {
        let (sql, params) = ("SELECT id, stamp FROM records WHERE kind = ?", [kind.to_owned()]);
        self.run(move |db| db.rows(sql, params, |row| row.try_into())).await
    }

    async fn put_blobs(&self, blobs: Vec<(String, Vec<u8>)>) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO blobs VALUES (?, ?)";
        self.run(move |db| blobs.into_iter().try_for_each(|blob| db.change(sql, blob).map(drop))).await
    }

    async fn blobs(&self, keys: &[String]) -> Result<Vec<(String, Vec<u8>)>> {
        let (sql, keys) = ("SELECT key, bytes FROM blobs WHERE key IN (SELECT value FROM json_each(?))", list(keys));
        self.run(move |db| db.rows(sql, [keys], |row| row.try_into())).await
    }

    async fn delete_blobs(&self, keys: &[String]) -> Result<()> {
        let (sql, keys) = ("DELETE FROM blobs WHERE key IN (SELECT value FROM json_each(?))", list(keys));
        self.run(move |db| db.change(sql, [keys]).map(drop)).await
    }
}
