//! The store in one SQLite file.

mod files;
mod mail;
mod profiles;
mod records;
mod tasks;
mod upgrade;
mod users;

use std::{
    fmt::Display,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use async_trait::async_trait;
use rusqlite::{Connection, Params, Row, TransactionBehavior, params, types::FromSqlError};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::{Heartbeat, Store, check_format};
use crate::model::{Result, Timestamp, json};

const FILE: &str = "a2a-router.sqlite";

pub struct SqliteStore(Arc<Mutex<Connection>>);

impl SqliteStore {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let path = folder.join(FILE);
        let open = || {
            // It holds every user's messages, so nobody else may read it.
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            std::fs::OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
            let mut db = Connection::open(&path)?;
            db.set_prepared_statement_cache_capacity(64);
            db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
            let setup = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let format = upgrade::format(&setup)?;
            check_format(format)?;
            if format == 0 {
                upgrade::create(&setup)?;
            }
            setup.commit()?;
            anyhow::Ok(Self(Arc::new(Mutex::new(db))))
        };
        open().with_context(|| format!("cannot use {}", path.display()))
    }

    /// Runs `call` in one transaction, off the runtime's threads.
    async fn run<T: Send + 'static>(&self, call: impl FnOnce(Db) -> rusqlite::Result<T> + Send + 'static) -> Result<T> {
        let mut connection = self.0.clone().lock_owned().await;
        let outcome = tokio::task::spawn_blocking(move || {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = call(Db(&transaction))?;
            transaction.commit().map(|()| value)
        });
        outcome.await.map_err(failed)?.map_err(failed)
    }
}

fn failed(error: impl Display) -> crate::model::Error {
    tracing::error!("a SQLite call failed: {error}");
    super::away()
}

#[derive(Clone, Copy)]
struct Db<'a>(&'a Connection);

impl Db<'_> {
    /// Returns whether any row changed.
    fn change(self, sql: &str, params: impl Params) -> rusqlite::Result<bool> {
        Ok(self.0.prepare_cached(sql)?.execute(params)? > 0)
    }

    fn rows<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>> {
        self.0.prepare_cached(sql)?.query_map(params, read)?.collect()
    }

    fn row<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        self.0.prepare_cached(sql)?.query_row(params, read)
    }

    /// The rows that fit `bytes`, by the length of the text in their first column.
    fn page<T>(
        self,
        sql: &str,
        params: impl Params,
        bytes: usize,
        read: impl Fn(&Row) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>> {
        let (mut statement, mut page, mut budget) =
            (self.0.prepare_cached(sql)?, Vec::new(), super::PageBudget::new(bytes));
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()?
            && budget.fits(row.get_ref(0)?.as_bytes()?.len())
        {
            page.push(read(row)?);
        }
        Ok(page)
    }
}

fn number(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::unsigned_abs)
}

fn parsed<T: FromStr>(row: &Row, column: usize) -> rusqlite::Result<T> {
    Ok(row.get_ref(column)?.as_str()?.parse().map_err(|_| FromSqlError::InvalidType)?)
}

/// Reads the JSON in the first column.
fn decoded<T: DeserializeOwned>(row: &Row) -> rusqlite::Result<T> {
    decoded_at(row, 0)
}

fn decoded_at<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|_| FromSqlError::InvalidType)?)
}

/// A parameter for `IN (SELECT value FROM json_each(?))`.
fn list<T: Display>(values: &[T]) -> String {
    json::encode(&values.iter().map(T::to_string).collect::<Vec<_>>())
}

#[async_trait]
impl Store for SqliteStore {
    fn is_healthy(&self) -> bool {
        true
    }

    async fn take_numbers(&self, count: u64) -> Result<u64> {
        let sql = "UPDATE counter SET taken = taken + ?1 RETURNING taken - ?1 + 1";
        self.run(move |db| db.row(sql, [count as i64], |row| number(row, 0))).await
    }

    async fn beat(&self, beat: Heartbeat, within: Duration) -> Result<Vec<Heartbeat>> {
        self.run(move |db| {
            let now = Timestamp::now();
            db.change("DELETE FROM nodes WHERE at < ?", [now.minus(within).0])?;
            db.change(
                "REPLACE INTO nodes VALUES (?, ?, ?, ?, ?)",
                params![beat.node.to_string(), beat.name, beat.joined, beat.hears, now.0],
            )?;
            db.rows("SELECT id, name, joined, hears FROM nodes", [], |row| {
                Ok(Heartbeat { node: parsed(row, 0)?, name: row.get(1)?, joined: row.get(2)?, hears: row.get(3)? })
            })
        })
        .await
    }

    async fn purge(&self, now: Timestamp) -> Result<()> {
        let steps = [
            "DELETE FROM mail WHERE keep_until <= ?",
            "DELETE FROM mail WHERE key_until <= ? AND mailbox IS NULL AND dropped IS NULL",
            "UPDATE mail SET key = NULL, key_until = NULL WHERE key_until <= ?",
            "UPDATE tasks SET key = NULL, key_until = NULL WHERE key_until <= ?",
        ];
        self.run(move |db| steps.into_iter().try_for_each(|sql| db.change(sql, [now.0]).map(drop))).await
    }
}
