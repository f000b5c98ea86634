//! Tasks. A header is stored as JSON, beside the columns that queries need.

use async_trait::async_trait;
use rusqlite::{params, params_from_iter, types::Value};

use super::{Db, SqliteStore, decoded, list, number, parsed};
use crate::{
    model::{
        AgentKey, ContextId, Result, TaskId, Timestamp, UserId, json,
        task::{Event, Segment, TaskDetails, TaskHeader, TaskQueue},
    },
    store::{
        EVENT_PAGE, Listing, QueueQuery, SegmentQuery, SegmentRow, TaskQuery, TaskRow, Tasks,
        tasks::{listing_key, segment_key, segment_keys},
    },
};

/// Sets what [`changing_columns`] gives.
pub(super) const UPDATE: &str = "UPDATE tasks SET version = ?2, due = ?3, state = ?4, status_at = ?5, queue = ?6,
    courier = ?7, owed_to = ?8, header = ?9, details = coalesce(?10, details)";

pub(super) fn changing_columns(row: TaskRow) -> Vec<Value> {
    vec![
        row.id.to_string().into(),
        row.version.into(),
        row.due.0.into(),
        row.state.into(),
        row.status_at.0.into(),
        row.queue.into(),
        row.webhook_node.into(),
        row.owed_to.into(),
        row.header.into(),
        row.details.into(),
    ]
}

fn put(db: Db, mut row: TaskRow, update: &str) -> rusqlite::Result<bool> {
    let (fixed, mut values) = (row.fixed.take(), changing_columns(row));
    let Some(fixed) = fixed else { return db.change(update, params_from_iter(values)) };
    let (key, until) = fixed.key.map(|(key, until)| (key, until.0)).unzip();
    values.extend([fixed.listing, fixed.context.to_string(), fixed.caller.to_string()].map(Value::from));
    values.extend([key.into(), until.into()]);
    let insert = "INSERT OR IGNORE INTO tasks (id, version, due, state, status_at, queue, courier, owed_to, header,
        details, listing, context, caller, key, key_until) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    db.change(insert, params_from_iter(values))
}

fn listed(Listing { agent, caller, context, state, since }: &Listing) -> (String, Vec<Value>) {
    let terms = [
        ("listing = ?", Some(Value::from(listing_key(agent, caller)))),
        ("context = ?", context.as_ref().map(|context| context.to_string().into())),
        ("state = ?", state.map(|state| state.name().into())),
        ("status_at >= ?", since.map(|since| since.0.into())),
    ];
    let (terms, values): (Vec<_>, _) = terms.into_iter().filter_map(|(term, value)| Some((term, value?))).unzip();
    (terms.join(" AND "), values)
}

pub(super) fn id_or(id: Option<&TaskId>, otherwise: &str) -> Value {
    id.map_or(otherwise, TaskId::as_str).to_owned().into()
}

#[async_trait]
impl Tasks for SqliteStore {
    async fn put_tasks(&self, rows: Vec<TaskRow>) -> Result<Vec<Result<bool>>> {
        let update = format!("{UPDATE} WHERE id = ?1 AND version = ?2 - 1");
        self.run(move |db| rows.into_iter().map(|row| put(db, row, &update).map(Ok)).collect()).await
    }

    async fn task(&self, id: &TaskId) -> Result<Option<(TaskHeader, TaskDetails)>> {
        let (sql, id) = ("SELECT header, coalesce(details, '{}') FROM tasks WHERE id = ?", id.to_string());
        let read = |row: &rusqlite::Row| Ok((decoded(row)?, super::decoded_at(row, 1)?));
        self.run(move |db| Ok(db.rows(sql, [id], read)?.pop())).await
    }

    async fn tasks(&self, query: TaskQuery<'_>, limit: usize) -> Result<Vec<TaskHeader>> {
        let page;
        let (condition, mut values): (_, Vec<Value>) = match query {
            TaskQuery::Ids(ids) => ("WHERE id IN (SELECT value FROM json_each(?))", vec![list(ids).into()]),
            TaskQuery::Key(key) => ("WHERE key = ?", vec![key.to_owned().into()]),
            TaskQuery::Listed { listing, after } => {
                let (terms, values) = listed(listing);
                let (time, id) = after.map_or((i64::MAX, String::new()), |(time, id)| (time.0, id.to_string()));
                page = format!("WHERE {terms} AND (status_at, id) < (?, ?) ORDER BY status_at DESC, id DESC");
                (&*page, [values, vec![time.into(), id.into()]].concat())
            }
            TaskQuery::Recent { caller: None, before } => ("WHERE id < ? ORDER BY id DESC", vec![id_or(before, "~")]),
            TaskQuery::Recent { caller: Some(caller), before } => {
                ("WHERE caller = ? AND id < ? ORDER BY id DESC", vec![caller.to_string().into(), id_or(before, "~")])
            }
            TaskQuery::Queued { queues, after } => (
                "INDEXED BY tasks_queue WHERE queue IN (SELECT value FROM json_each(?)) AND id > ? ORDER BY id",
                vec![list(queues).into(), id_or(after, "")],
            ),
            TaskQuery::OwedTo { agents, after } => (
                "INDEXED BY tasks_owed WHERE owed_to IN (SELECT value FROM json_each(?)) AND id > ? ORDER BY id",
                vec![list(agents).into(), id_or(after, "")],
            ),
            TaskQuery::WebhookNodeNotAmong(nodes) => {
                ("WHERE courier > '' AND courier NOT IN (SELECT value FROM json_each(?))", vec![list(nodes).into()])
            }
            TaskQuery::DueBy(time) => ("WHERE due <= ? ORDER BY due", vec![time.0.into()]),
        };
        values.push((limit as i64).into());
        let sql = format!("SELECT header FROM tasks {condition} LIMIT ?");
        self.run(move |db| db.rows(&sql, params_from_iter(values), decoded)).await
    }

    async fn task_queues(&self, query: QueueQuery<'_>) -> Result<Vec<(TaskQueue, u64)>> {
        let (source, values): (_, Vec<Value>) = match query {
            QueueQuery::Of(agents) => {
                let names = agents.iter().map(TaskQueue::names_of).map(|names| [names.start, names.end]);
                let names: std::collections::BTreeSet<_> = names.collect();
                let join = "json_each(?) CROSS JOIN tasks ON queue >= value ->> 0 AND queue < value ->> 1";
                (join, vec![json::encode(&names).into()])
            }
            QueueQuery::After { queue, tasks } => (
                "(SELECT queue FROM tasks WHERE queue > ? ORDER BY queue LIMIT ?)",
                vec![queue.map(ToString::to_string).unwrap_or_default().into(), (tasks as i64).into()],
            ),
        };
        let sql = format!("SELECT queue, count(*) FROM {source} GROUP BY queue ORDER BY queue");
        self.run(move |db| db.rows(&sql, params_from_iter(values), |row| Ok((parsed(row, 0)?, number(row, 1)?)))).await
    }

    async fn add_segments(&self, rows: Vec<SegmentRow>) -> Result<Vec<Result<bool>>> {
        let sql = "INSERT OR IGNORE INTO task_segments VALUES (?, ?, ?)";
        let values = |row: SegmentRow| {
            (segment_key(&row.task, row.series, row.first), row.check_at.map(|time| time.0), row.json)
        };
        self.run(move |db| rows.into_iter().map(|row| db.change(sql, values(row)).map(Ok)).collect()).await
    }

    async fn segments(&self, task: &TaskId, series: u64, query: SegmentQuery) -> Result<Vec<Segment>> {
        let (count, bytes) = EVENT_PAGE;
        let (numbers, order, count) = match query {
            SegmentQuery::Starting(numbers) => (numbers, "ASC", count),
            SegmentQuery::LastBy(number) => (0..=number, "DESC", 1),
        };
        let sql =
            format!("SELECT json FROM task_segments WHERE key BETWEEN ? AND ? ORDER BY key {order} LIMIT {count}");
        let keys = [numbers.start(), numbers.end()].map(|number| segment_key(task, series, *number));
        self.run(move |db| db.page(&sql, keys, bytes, decoded)).await
    }

    async fn delete_series(&self, task: &TaskId, series: u64) -> Result<()> {
        let keys = [0, u64::MAX].map(|number| segment_key(task, series, number));
        self.run(move |db| db.change("DELETE FROM task_segments WHERE key BETWEEN ? AND ?", keys).map(drop)).await
    }

    async fn purge_segments(&self, now: Timestamp) -> Result<()> {
        let steps = [
            "DELETE FROM task_segments WHERE check_at <= ? AND NOT EXISTS
                (SELECT 1 FROM tasks WHERE id = substr(task_segments.key, 1, instr(task_segments.key, '/') - 1))",
            "UPDATE task_segments SET check_at = NULL WHERE check_at <= ?",
        ];
        self.run(move |db| steps.into_iter().try_for_each(|sql| db.change(sql, [now.0]).map(drop))).await
    }

    async fn delete_tasks(&self, ids: &[TaskId]) -> Result<()> {
        let (segments, ids): (Vec<_>, _) = (ids.iter().map(segment_keys).collect(), list(ids));
        self.run(move |db| {
            for keys in segments {
                db.change("DELETE FROM task_segments WHERE key BETWEEN ? AND ?", keys.into_inner())?;
            }
            db.change("DELETE FROM task_events WHERE task IN (SELECT value FROM json_each(?))", [&ids])?;
            db.change("DELETE FROM tasks WHERE id IN (SELECT value FROM json_each(?))", [&ids]).map(drop)
        })
        .await
    }

    async fn count_tasks(&self, listing: &Listing) -> Result<u64> {
        let (terms, values) = listed(listing);
        self.run(move |db| {
            db.row(&format!("SELECT count(*) FROM tasks WHERE {terms}"), params_from_iter(values), |row| number(row, 0))
        })
        .await
    }

    async fn archive_events(&self, task: &TaskId, events: &[Event]) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO task_events VALUES (?, ?, ?)";
        let rows: Vec<_> =
            events.iter().map(|event| (task.to_string(), event.number as i64, json::encode(event))).collect();
        self.run(move |db| rows.into_iter().try_for_each(|row| db.change(sql, row).map(drop))).await
    }

    async fn events(&self, task: &TaskId, after: u64) -> Result<Vec<Event>> {
        let sql = "SELECT json FROM task_events WHERE task = ? AND number > ? ORDER BY number LIMIT ?";
        let (task, (count, bytes)) = (task.to_string(), EVENT_PAGE);
        self.run(move |db| db.page(sql, params![task, after as i64, count as i64], bytes, decoded)).await
    }

    async fn claim_context(&self, agent: &AgentKey, context: &ContextId, user: &UserId) -> Result<UserId> {
        let (agent, context, user) = (agent.to_string(), context.to_string(), user.to_string());
        self.run(move |db| {
            db.change("INSERT OR IGNORE INTO contexts VALUES (?, ?, ?)", [&agent, &context, &user])?;
            db.row("SELECT user FROM contexts WHERE agent = ? AND id = ?", [&agent, &context], |row| parsed(row, 0))
        })
        .await
    }

    async fn forget_contexts(&self, agents: &[AgentKey]) -> Result<()> {
        let (sql, agents) = ("DELETE FROM contexts WHERE agent IN (SELECT value FROM json_each(?))", list(agents));
        self.run(move |db| db.change(sql, [agents]).map(drop)).await
    }
}
