//! Tasks. A record is stored as JSON text, which keeps users' large integers and odd keys, beside the fields
//! that queries need.

use async_trait::async_trait;
use bson::{Document, RawDocumentBuf, doc, raw::cstr, rawdoc};
use futures_util::TryStreamExt;
use mongodb::options::ReturnDocument;
use serde::{Deserialize, de::DeserializeOwned};

use super::{MongoStore, any_of, date};
use crate::{
    model::{
        AgentKey, ContextId, Result, TaskId, Timestamp, UserId,
        a2a::TaskState,
        json, limits,
        task::{Event, TaskBrief, TaskRecord, TaskSummary},
    },
    store::{EVENT_PAGE, Listing, PageBudget, TaskQuery, Tasks, listing_key},
};

#[derive(Deserialize)]
struct Row {
    json: String,
}

impl Row {
    fn read<T: DeserializeOwned>(&self) -> std::io::Result<T> {
        serde_json::from_str(&self.json).map_err(|_| std::io::Error::other("a stored task cannot be read"))
    }
}

/// A new task's document, or a later version's update. Where that one's filter refuses the stored task, its upsert
/// collides with the `_id`.
fn put(task: &TaskRecord) -> RawDocumentBuf {
    let mut set = rawdoc! {
        "version": task.version as i64,
        "due": date(task.due),
        "state": task.state.name(),
        "statusAt": date(task.status_at),
        "json": json::encode(task),
    };
    let (mut unset, open) = (RawDocumentBuf::new(), !task.state.is_terminal());
    let optional = [
        (cstr!("open"), open.then(|| task.agent.to_string())),
        (cstr!("brief"), open.then(|| json::encode(&task.brief()))),
        (cstr!("waiting"), task.is_waiting().then(|| "yes".to_owned())),
        (cstr!("holder"), task.holder.filter(|_| open).map(|holder| holder.address.to_string())),
        (cstr!("courier"), task.busy_webhook_node().map(|node| node.to_string())),
        (cstr!("owedTo"), task.owed_to().map(AgentKey::to_string)),
    ];
    for (field, value) in optional {
        match value {
            Some(value) => set.append(field, value),
            None => unset.append(field, 1),
        }
    }
    if task.version > 1 {
        let before = rawdoc! {"_id": task.id.as_str(), "version": task.version as i64 - 1};
        return rawdoc! {"q": before, "u": {"$set": set, "$unset": unset}, "upsert": true};
    }
    set.append(cstr!("_id"), task.id.as_str());
    set.append(cstr!("listing"), listing_key(&task.agent, &task.caller));
    set.append(cstr!("caller"), task.caller.as_str());
    set.append(cstr!("summary"), json::encode(&task.summary()));
    set.append(cstr!("context"), task.context_id.as_str());
    if let Some(key) = &task.key {
        set.append(cstr!("key"), key.as_str());
        set.append(cstr!("keyUntil"), date(task.created_at + limits::IDEMPOTENCY_KEY_LIFE));
    }
    set
}

fn listed(Listing { agent, caller, context, state, since }: &Listing) -> Document {
    let mut filter = doc! {"listing": listing_key(agent, caller)};
    filter.extend(context.iter().flat_map(|context| doc! {"context": context.as_str()}));
    filter.extend(state.iter().flat_map(|state| doc! {"state": state.name()}));
    filter.extend(since.iter().flat_map(|since| doc! {"statusAt": {"$gte": date(*since)}}));
    filter
}

/// The events of a task are one range of `_id`, so they need no other index.
fn event_id(task: &TaskId, number: u64) -> String {
    format!("{task}/{number:016x}")
}

fn events_after(task: &TaskId, after: u64) -> Document {
    doc! {"_id": {"$gt": event_id(task, after), "$lte": event_id(task, u64::MAX)}}
}

#[async_trait]
impl Tasks for MongoStore {
    async fn put_tasks(&self, tasks: &[&TaskRecord]) -> Result<Vec<bool>> {
        let [inserts, updates] =
            [true, false].map(|new| tasks.iter().copied().filter(|task| (task.version == 1) == new).map(put).collect());
        let written = self.run(|db| async move {
            let (inserted, updated) =
                tokio::join!(db.write_each("insert", &db.tasks, inserts), db.write_each("update", &db.tasks, updates));
            Ok([inserted?.into_iter(), updated?.into_iter()])
        });
        let [mut inserted, mut updated] = written.await?;
        Ok(tasks
            .iter()
            .map(|task| if task.version == 1 { inserted.next() } else { updated.next() } == Some(true))
            .collect())
    }

    async fn tasks(&self, query: TaskQuery<'_>) -> Result<Vec<TaskRecord>> {
        let (filter, sort, limit) = match query {
            TaskQuery::Ids(ids) => (doc! {"_id": any_of(ids)}, doc! {}, 0),
            TaskQuery::Listed { listing, after, limit } => {
                let before = after.map_or(doc! {}, |(time, id)| {
                    doc! {"statusAt": {"$lte": date(*time)}, "$nor": [{"statusAt": date(*time), "_id": {"$gte": id.as_str()}}]}
                });
                (doc! {"$and": [listed(listing), before]}, doc! {"statusAt": -1, "_id": -1}, limit)
            }
            TaskQuery::WebhookNodeNotAmong(nodes) => (
                doc! {"courier": {"$gt": "", "$nin": nodes.iter().map(ToString::to_string).collect::<Vec<_>>()}},
                doc! {},
                0,
            ),
            TaskQuery::Key(key) => (doc! {"key": key}, doc! {}, 0),
            TaskQuery::Waiting { agent, holder, limit } => {
                let holder = doc! {"$in": [null, holder.to_string()]};
                (doc! {"open": agent.to_string(), "waiting": "yes", "holder": holder}, doc! {"_id": 1}, limit)
            }
            TaskQuery::OwedTo(agents) => (doc! {"owedTo": any_of(agents)}, doc! {}, 0),
            TaskQuery::Due { by, limit } => (doc! {"due": {"$lte": date(by)}}, doc! {"due": 1}, limit),
        };
        self.run(|db| async move {
            let tasks = db.tasks.clone_with_type::<Row>();
            let rows = tasks.find(filter).sort(sort).limit(limit as i64).await?.try_collect().await?;
            Ok(db.journaled(rows).await?.iter().map(Row::read).collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn task_summaries(
        &self,
        caller: Option<&UserId>,
        before: Option<&TaskId>,
        limit: usize,
    ) -> Result<Vec<TaskSummary>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Summed {
            summary: String,
            state: TaskState,
            status_at: bson::DateTime,
        }
        let mut filter = before.map_or(doc! {}, |id| doc! {"_id": {"$lt": id.as_str()}});
        filter.extend(caller.iter().flat_map(|caller| doc! {"caller": caller.as_str()}));
        let rows = self.run(|db| async move {
            let (tasks, fields) = (db.tasks.clone_with_type(), doc! {"summary": 1, "state": 1, "statusAt": 1});
            tasks
                .find(filter)
                .projection(fields)
                .sort(doc! {"_id": -1})
                .limit(limit as i64)
                .await?
                .try_collect::<Vec<_>>()
                .await
        });
        let read = |Summed { summary, state, status_at }| {
            Ok(TaskSummary {
                state,
                status_at: Timestamp(status_at.timestamp_millis()),
                ..json::parse(&summary, "summary")?
            })
        };
        rows.await?.into_iter().map(read).collect()
    }

    async fn open_tasks(&self, agents: Option<&[AgentKey]>) -> Result<Vec<TaskBrief>> {
        let filter = doc! {"open": agents.map_or(doc! {"$gt": ""}, any_of)};
        self.run(|db| async move {
            let tasks = db.tasks.clone_with_type::<Row>();
            let rows: Vec<_> = tasks.find(filter).projection(doc! {"json": "$brief"}).await?.try_collect().await?;
            Ok(rows.iter().map(Row::read).collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn count_tasks(&self, listing: &Listing) -> Result<u64> {
        let filter = listed(listing);
        self.run(|db| async move { db.tasks.count_documents(filter).await }).await
    }

    async fn count_open_tasks(&self, agent: &AgentKey) -> Result<u64> {
        let filter = doc! {"open": agent.to_string()};
        self.run(|db| async move { db.tasks.count_documents(filter).await }).await
    }

    async fn archive_events(&self, task: &TaskId, events: &[Event]) -> Result<()> {
        let document = |event: &Event| rawdoc! {"_id": event_id(task, event.number), "json": json::encode(event)};
        let documents: Vec<_> = events.iter().map(document).collect();
        self.run(|db| async move { db.write_each("insert", &db.events, documents).await.map(drop) }).await
    }

    async fn events(&self, task: &TaskId, after: u64) -> Result<Vec<Event>> {
        let (filter, (count, bytes)) = (events_after(task, after), EVENT_PAGE);
        self.run(|db| async move {
            let (events, mut page, mut budget) =
                (db.events.clone_with_type::<Row>(), Vec::new(), PageBudget::new(bytes));
            let mut rows = events.find(filter).sort(doc! {"_id": 1}).limit(count as i64).await?;
            while let Some(row) = rows.try_next().await?
                && budget.fits(row.json.len())
            {
                page.push(row.read()?);
            }
            Ok(page)
        })
        .await
    }

    async fn delete_tasks(&self, ids: &[TaskId]) -> Result<()> {
        let events = doc! {"$or": ids.iter().map(|id| events_after(id, 0)).collect::<Vec<_>>()};
        let tasks = doc! {"_id": any_of(ids)};
        self.run(|db| async move {
            db.events.delete_many(events).await?;
            db.tasks.delete_many(tasks).await.map(drop)
        })
        .await
    }

    async fn claim_context(&self, agent: &AgentKey, context: &ContextId, user: &UserId) -> Result<UserId> {
        #[derive(Deserialize)]
        struct Claim {
            user: UserId,
        }
        let filter = doc! {"_id": format!("{agent}/{context}")};
        let change = doc! {"$setOnInsert": {"agent": agent.to_string(), "user": user.as_str()}};
        let claim = self.run(|db| async move {
            let contexts = db.contexts.clone_with_type::<Claim>();
            contexts.find_one_and_update(filter, change).upsert(true).return_document(ReturnDocument::After).await
        });
        claim.await?.map(|claim| claim.user).ok_or_else(super::away)
    }

    async fn forget_contexts(&self, agents: &[AgentKey]) -> Result<()> {
        let filter = doc! {"agent": any_of(agents)};
        self.run(|db| async move { db.contexts.delete_many(filter).await.map(drop) }).await
    }
}
