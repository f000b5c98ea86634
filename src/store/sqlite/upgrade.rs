//! The schema, as the steps from one format to the next. A new file takes them all at once.

use async_trait::async_trait;
use rusqlite::{Connection, params_from_iter};

use super::{
    SqliteStore,
    tasks::{UPDATE, changing_columns, id_or},
};
use crate::{
    model::{Result, TaskId},
    store::{EVENT_PAGE, FORMAT, Format1Task, TaskRow, Upgrades, away},
};

pub(super) fn format(db: &Connection) -> rusqlite::Result<i64> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

pub(super) fn create(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch(include_str!("format_1.sql"))?;
    begin(db)?;
    finish(db)
}

fn begin(db: &Connection) -> rusqlite::Result<()> {
    if format(db)? < FORMAT {
        db.execute_batch(include_str!("format_2_begin.sql"))?;
        db.pragma_update(None, "user_version", FORMAT)?;
    }
    Ok(())
}

fn is_finished(db: &Connection) -> rusqlite::Result<bool> {
    db.column_exists(None, "tasks", "json").map(|exists| !exists)
}

fn finish(db: &Connection) -> rusqlite::Result<()> {
    if is_finished(db)? { Ok(()) } else { db.execute_batch(include_str!("format_2_finish.sql")) }
}

#[async_trait]
impl Upgrades for SqliteStore {
    async fn is_upgraded(&self) -> Result<bool> {
        self.run(|db| is_finished(db.0)).await
    }

    async fn begin_upgrade(&self) -> Result<()> {
        self.run(|db| begin(db.0)).await
    }

    async fn format_1_tasks(&self, after: Option<&TaskId>) -> Result<Vec<Format1Task>> {
        let (after, (count, bytes)) = (id_or(after, ""), EVENT_PAGE);
        let sql = format!("SELECT json, summary FROM tasks WHERE id > ? AND header IS NULL ORDER BY id LIMIT {count}");
        let read = |row: &rusqlite::Row| Ok(Format1Task { record: row.get(0)?, summary: row.get(1)? });
        self.run(move |db| db.page(&sql, [after], bytes, read)).await
    }

    async fn replace_format_1_tasks(&self, rows: Vec<TaskRow>) -> Result<()> {
        let sql = format!("{UPDATE}, json = '' WHERE id = ?1 AND header IS NULL");
        let replace = move |db: super::Db, row| db.change(&sql, params_from_iter(changing_columns(row))).map(drop);
        self.run(move |db| rows.into_iter().try_for_each(|row| replace(db, row))).await
    }

    async fn finish_upgrade(&self) -> Result<()> {
        // Free pages and the journal still hold webhooks' secrets in plain, so both are written anew.
        let connection = self.0.clone().lock_owned().await;
        let vacuum = move || connection.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
        tokio::task::spawn_blocking(vacuum).await.map_err(|_| away())?.map_err(super::failed)?;
        self.run(|db| finish(db.0)).await
    }
}
