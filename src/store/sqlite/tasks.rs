//! Tasks. A record is stored as JSON, beside the columns that queries need.

use async_trait::async_trait;
use rusqlite::{params, params_from_iter, types::Value};

use super::{SqliteStore, decoded, list, number, parsed};
use crate::{
    model::{
        AgentKey, ContextId, Result, TaskId, Timestamp, UserId,
        a2a::TaskState,
        json, limits,
        task::{Event, TaskBrief, TaskRecord, TaskSummary},
    },
    store::{EVENT_PAGE, Listing, TaskQuery, Tasks, listing_key},
};

fn columns(task: &TaskRecord) -> [Value; 18] {
    let open = !task.state.is_terminal();
    let key = task.key.clone().filter(|_| task.version == 1);
    [
        task.id.to_string().into(),
        (task.version as i64).into(),
        task.due.0.into(),
        open.then(|| task.agent.to_string()).into(),
        task.is_waiting().into(),
        task.holder.map(|holder| holder.address.to_string()).into(),
        task.owed_to().map(AgentKey::to_string).into(),
        key.clone().into(),
        key.map(|_| (task.created_at + limits::IDEMPOTENCY_KEY_LIFE).0).into(),
        open.then(|| json::encode(&task.brief())).into(),
        listing_key(&task.agent, &task.caller).into(),
        task.context_id.to_string().into(),
        task.state.name().into(),
        task.status_at.0.into(),
        task.busy_webhook_node().map(|node| node.to_string()).into(),
        task.caller.to_string().into(),
        if task.version == 1 { json::encode(&task.summary()) } else { String::new() }.into(),
        json::encode(task).into(),
    ]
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

#[async_trait]
impl Tasks for SqliteStore {
    async fn put_tasks(&self, tasks: &[&TaskRecord]) -> Result<Vec<bool>> {
        let sql =
            "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18)
            ON CONFLICT (id) DO UPDATE
                SET version = ?2, due = ?3, open = ?4, waiting = ?5, holder = ?6, owed_to = ?7, brief = ?10,
                    state = ?13, status_at = ?14, courier = ?15, json = ?18
                WHERE version = ?2 - 1
            ON CONFLICT DO NOTHING";
        let rows: Vec<_> = tasks.iter().copied().map(columns).collect();
        self.run(move |db| rows.into_iter().map(|row| db.change(sql, params_from_iter(row))).collect()).await
    }

    async fn tasks(&self, query: TaskQuery<'_>) -> Result<Vec<TaskRecord>> {
        let page;
        let (condition, values): (_, Vec<Value>) = match query {
            TaskQuery::Listed { listing, after, limit } => {
                let (terms, values) = listed(listing);
                let (time, id) = after.map_or((i64::MAX, String::new()), |(time, id)| (time.0, id.to_string()));
                page = format!("{terms} AND (status_at, id) < (?, ?) ORDER BY status_at DESC, id DESC LIMIT ?");
                (&*page, [values, vec![time.into(), id.into(), (limit as i64).into()]].concat())
            }
            TaskQuery::WebhookNodeNotAmong(nodes) => {
                ("courier > '' AND courier NOT IN (SELECT value FROM json_each(?))", vec![list(nodes).into()])
            }
            TaskQuery::Ids(ids) => ("id IN (SELECT value FROM json_each(?))", vec![list(ids).into()]),
            TaskQuery::Key(key) => ("key = ?", vec![key.to_owned().into()]),
            TaskQuery::Waiting { agent, holder, limit } => (
                "open = ? AND waiting = 1 AND (holder IS NULL OR holder = ?) ORDER BY id LIMIT ?",
                vec![agent.to_string().into(), holder.to_string().into(), (limit as i64).into()],
            ),
            TaskQuery::OwedTo(agents) => ("owed_to IN (SELECT value FROM json_each(?))", vec![list(agents).into()]),
            TaskQuery::Due { by, limit } => ("due <= ? ORDER BY due LIMIT ?", vec![by.0.into(), (limit as i64).into()]),
        };
        let sql = format!("SELECT json FROM tasks WHERE {condition}");
        self.run(move |db| db.rows(&sql, params_from_iter(values), decoded)).await
    }

    async fn task_summaries(
        &self,
        caller: Option<&UserId>,
        before: Option<&TaskId>,
        limit: usize,
    ) -> Result<Vec<TaskSummary>> {
        let own = if caller.is_some() { "caller = ? AND" } else { "" };
        let sql =
            format!("SELECT summary, state, status_at FROM tasks WHERE {own} id < ? ORDER BY id DESC LIMIT {limit}");
        let values: Vec<_> = caller
            .map(UserId::as_str)
            .into_iter()
            .chain([before.map_or("~", TaskId::as_str)])
            .map(str::to_owned)
            .collect();
        let read = |row: &rusqlite::Row| {
            let first: TaskSummary = decoded(row)?;
            let state = TaskState::named(&row.get::<_, String>(1)?).unwrap_or(first.state);
            Ok(TaskSummary { state, status_at: Timestamp(row.get(2)?), ..first })
        };
        self.run(move |db| db.rows(&sql, params_from_iter(values), read)).await
    }

    async fn open_tasks(&self, agents: Option<&[AgentKey]>) -> Result<Vec<TaskBrief>> {
        let (sql, agents) = match agents {
            None => ("SELECT brief FROM tasks WHERE open > ?", String::new()),
            Some(agents) => ("SELECT brief FROM tasks WHERE open IN (SELECT value FROM json_each(?))", list(agents)),
        };
        self.run(move |db| db.rows(sql, [agents], decoded)).await
    }

    async fn count_tasks(&self, listing: &Listing) -> Result<u64> {
        let (terms, values) = listed(listing);
        self.run(move |db| {
            db.row(&format!("SELECT count(*) FROM tasks WHERE {terms}"), params_from_iter(values), |row| number(row, 0))
        })
        .await
    }

    async fn count_open_tasks(&self, agent: &AgentKey) -> Result<u64> {
        let (sql, agent) = ("SELECT count(*) FROM tasks WHERE open = ?", agent.to_string());
        self.run(move |db| db.row(sql, [agent], |row| number(row, 0))).await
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

    async fn delete_tasks(&self, ids: &[TaskId]) -> Result<()> {
        let ids = list(ids);
        self.run(move |db| {
            db.change("DELETE FROM task_events WHERE task IN (SELECT value FROM json_each(?))", [&ids])?;
            db.change("DELETE FROM tasks WHERE id IN (SELECT value FROM json_each(?))", [&ids]).map(drop)
        })
        .await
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
