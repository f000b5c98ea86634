//! Tasks. A header is stored as JSON text, which keeps users' large integers and odd keys, beside the fields
//! that queries need.

use std::ops::RangeInclusive;

use async_trait::async_trait;
use bson::{Document, RawDocumentBuf, doc, raw::cstr, rawdoc};
use futures_util::TryStreamExt;
use mongodb::{Collection, options::ReturnDocument};
use serde::{Deserialize, de::DeserializeOwned};

use super::{MongoStore, any_of, date};
use crate::{
    model::{
        AgentKey, ContextId, Result, TaskId, Timestamp, UserId, json,
        task::{Event, Segment, TaskDetails, TaskHeader, TaskQueue},
    },
    store::{
        EVENT_PAGE, Listing, PageBudget, QueueQuery, SegmentQuery, SegmentRow, TaskQuery, TaskRow, Tasks,
        tasks::{listing_key, segment_key, segment_keys, task_of_segment},
    },
};

const CHECKED_AT_ONCE: usize = 500;

fn read<T: DeserializeOwned>(json: &str) -> std::io::Result<T> {
    serde_json::from_str(json).map_err(|_| std::io::Error::other("a stored task cannot be read"))
}

/// The fields that change with a version: those to set, and those to remove.
pub(super) fn changing_fields(row: &TaskRow) -> (RawDocumentBuf, RawDocumentBuf) {
    let mut set = rawdoc! {
        "version": row.version,
        "due": date(row.due),
        "state": row.state.as_str(),
        "statusAt": date(row.status_at),
        "header": row.header.as_str(),
    };
    if let Some(details) = &row.details {
        set.append(cstr!("details"), details.as_str());
    }
    let mut unset = RawDocumentBuf::new();
    for (field, value) in
        [(cstr!("queue"), &row.queue), (cstr!("courier"), &row.webhook_node), (cstr!("owedTo"), &row.owed_to)]
    {
        match value {
            Some(value) => set.append(field, value.as_str()),
            None => unset.append(field, 1),
        }
    }
    (set, unset)
}

/// A new task's document, or a later version's update.
fn put(row: &TaskRow) -> RawDocumentBuf {
    let (mut set, unset) = changing_fields(row);
    let Some(fixed) = &row.fixed else {
        // A batch of updates says only how many matched, but it names each that failed. So one that does not match is
        // made to fail, as an upsert that would change its `_id`.
        let change = rawdoc! {"$set": set, "$unset": unset, "$setOnInsert": {"_id": 0}};
        return rawdoc! {"q": {"_id": row.id.as_str(), "version": row.version - 1}, "u": change, "upsert": true};
    };
    set.append(cstr!("_id"), row.id.as_str());
    set.append(cstr!("listing"), fixed.listing.as_str());
    set.append(cstr!("caller"), fixed.caller.as_str());
    set.append(cstr!("context"), fixed.context.as_str());
    if let Some((key, until)) = &fixed.key {
        set.append(cstr!("key"), key.as_str());
        set.append(cstr!("keyUntil"), date(*until));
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

pub(super) fn ids_after(after: Option<&TaskId>) -> Document {
    doc! {"$gt": after.map_or("", TaskId::as_str)}
}

/// The events of a task are one range of `_id`, so they need no other index.
fn event_id(task: &TaskId, number: u64) -> String {
    format!("{task}/{number:016x}")
}

fn events_after(task: &TaskId, after: u64) -> RangeInclusive<String> {
    event_id(task, after + 1)..=event_id(task, u64::MAX)
}

fn within(ids: RangeInclusive<String>) -> Document {
    doc! {"_id": {"$gte": ids.start(), "$lte": ids.end()}}
}

fn delete_all(ids: RangeInclusive<String>) -> RawDocumentBuf {
    rawdoc! {"q": {"_id": {"$gte": ids.start().as_str(), "$lte": ids.end().as_str()}}, "limit": 0}
}

/// The `json` of the first documents in a range of `_id`, or of its last one.
async fn page<T: DeserializeOwned>(
    from: &Collection<Document>,
    ids: RangeInclusive<String>,
    only_last: bool,
) -> mongodb::error::Result<Vec<T>> {
    #[derive(Deserialize)]
    struct Row {
        json: String,
    }
    let (order, count) = if only_last { (-1, 1) } else { (1, EVENT_PAGE.0 as i64) };
    let (from, mut page, mut budget) = (from.clone_with_type::<Row>(), Vec::new(), PageBudget::new(EVENT_PAGE.1));
    let mut rows = from.find(within(ids)).sort(doc! {"_id": order}).limit(count).await?;
    while let Some(row) = rows.try_next().await?
        && budget.fits(row.json.len())
    {
        page.push(read(&row.json)?);
    }
    Ok(page)
}

#[async_trait]
impl Tasks for MongoStore {
    async fn put_tasks(&self, rows: Vec<TaskRow>) -> Result<Vec<Result<bool>>> {
        let [inserts, updates] =
            [true, false].map(|new| rows.iter().filter(|row| row.fixed.is_some() == new).map(put).collect());
        let written = self.run(|db| async move {
            let (inserted, updated) = tokio::join!(
                db.write_apart("insert", &db.tasks, inserts),
                db.write_apart("update", &db.tasks, updates)
            );
            Ok([inserted?.into_iter(), updated?.into_iter()])
        });
        let [mut inserted, mut updated] = written.await?;
        Ok(rows.iter().filter_map(|row| if row.fixed.is_some() { inserted.next() } else { updated.next() }).collect())
    }

    async fn task(&self, id: &TaskId) -> Result<Option<(TaskHeader, TaskDetails)>> {
        #[derive(Deserialize)]
        struct Row {
            header: String,
            details: Option<String>,
        }
        let filter = doc! {"_id": id.as_str()};
        self.run(|db| async move {
            let row = db.tasks.clone_with_type::<Row>().find_one(filter).await?;
            let Some(row) = db.journaled(Vec::from_iter(row)).await?.pop() else { return Ok(None) };
            Ok(Some((read(&row.header)?, row.details.as_deref().map(read).transpose()?.unwrap_or_default())))
        })
        .await
    }

    async fn tasks(&self, query: TaskQuery<'_>, limit: usize) -> Result<Vec<TaskHeader>> {
        #[derive(Deserialize)]
        struct Row {
            header: String,
        }
        // A queue is read only to change its tasks, and that write waits for the journal.
        let is_shown = !matches!(query, TaskQuery::Queued { .. });
        let (filter, sort, index) = match query {
            TaskQuery::Ids(ids) => (doc! {"_id": any_of(ids)}, doc! {}, None),
            TaskQuery::Key(key) => (doc! {"key": key}, doc! {}, None),
            TaskQuery::Listed { listing, after } => {
                let before = after.map_or(doc! {}, |(time, id)| {
                    doc! {"statusAt": {"$lte": date(*time)}, "$nor": [{"statusAt": date(*time), "_id": {"$gte": id.as_str()}}]}
                });
                (doc! {"$and": [listed(listing), before]}, doc! {"statusAt": -1, "_id": -1}, None)
            }
            TaskQuery::Recent { caller, before } => {
                let mut filter = before.map_or(doc! {}, |id| doc! {"_id": {"$lt": id.as_str()}});
                filter.extend(caller.iter().flat_map(|caller| doc! {"caller": caller.as_str()}));
                (filter, doc! {"_id": -1}, None)
            }
            TaskQuery::Queued { queues, after } => {
                (doc! {"queue": any_of(queues), "_id": ids_after(after)}, doc! {"_id": 1}, Some("queue"))
            }
            TaskQuery::OwedTo { agents, after } => {
                (doc! {"owedTo": any_of(agents), "_id": ids_after(after)}, doc! {"_id": 1}, Some("owedTo"))
            }
            TaskQuery::WebhookNodeNotAmong(nodes) => {
                let nodes: Vec<_> = nodes.iter().map(ToString::to_string).collect();
                (doc! {"courier": {"$gt": "", "$nin": nodes}}, doc! {}, None)
            }
            TaskQuery::DueBy(time) => (doc! {"due": {"$lte": date(time)}}, doc! {"due": 1}, None),
        };
        self.run(|db| async move {
            let tasks = db.tasks.clone_with_type::<Row>();
            let mut find = tasks.find(filter).projection(doc! {"header": 1}).sort(sort).limit(limit as i64);
            if let Some(field) = index {
                // The planner may else walk all tasks in the order of `_id`.
                find = find.hint(mongodb::options::Hint::Keys(doc! {field: 1, "_id": 1}));
            }
            let rows: Vec<Row> = find.batch_size(limit as u32).await?.try_collect().await?;
            let rows = if is_shown { db.journaled(rows).await? } else { rows };
            Ok(rows.iter().map(|row| read(&row.header)).collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn task_queues(&self, query: QueueQuery<'_>) -> Result<Vec<(TaskQueue, u64)>> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(rename = "_id")]
            name: String,
            length: u64,
        }
        let mut pipeline = match query {
            QueueQuery::Of([]) => return Ok(Vec::new()),
            QueueQuery::Of(agents) => {
                let of = |names: std::ops::Range<String>| doc! {"queue": {"$gte": names.start, "$lt": names.end}};
                vec![doc! {"$match": {"$or": agents.iter().map(TaskQueue::names_of).map(of).collect::<Vec<_>>()}}]
            }
            QueueQuery::After { queue, tasks } => vec![
                doc! {"$match": {"queue": {"$gt": queue.map(ToString::to_string).unwrap_or_default()}}},
                doc! {"$sort": {"queue": 1}},
                doc! {"$limit": tasks as i64},
            ],
        };
        pipeline.extend([doc! {"$group": {"_id": "$queue", "length": {"$sum": 1}}}, doc! {"$sort": {"_id": 1}}]);
        let rows = self.run(|db| async move {
            db.tasks.aggregate(pipeline).with_type::<Row>().await?.try_collect::<Vec<_>>().await
        });
        Ok(rows.await?.into_iter().filter_map(|row| Some((row.name.parse().ok()?, row.length))).collect())
    }

    async fn count_tasks(&self, listing: &Listing) -> Result<u64> {
        let filter = listed(listing);
        self.run(|db| async move { db.tasks.count_documents(filter).await }).await
    }

    async fn archive_events(&self, task: &TaskId, events: &[Event]) -> Result<()> {
        let document = |event: &Event| rawdoc! {"_id": event_id(task, event.number), "json": json::encode(event)};
        let documents: Vec<_> = events.iter().map(document).collect();
        self.run(|db| async move { db.write("insert", &db.events, documents).await.map(drop) }).await
    }

    async fn events(&self, task: &TaskId, after: u64) -> Result<Vec<Event>> {
        let ids = events_after(task, after);
        self.run(|db| async move { page(&db.events, ids, false).await }).await
    }

    async fn add_segments(&self, rows: Vec<SegmentRow>) -> Result<Vec<Result<bool>>> {
        let document = |row: SegmentRow| {
            let mut document = rawdoc! {"_id": segment_key(&row.task, row.series, row.first), "json": row.json};
            if let Some(time) = row.check_at {
                document.append(cstr!("checkAt"), date(time));
            }
            document
        };
        let documents: Vec<_> = rows.into_iter().map(document).collect();
        self.run(|db| async move { db.write_apart("insert", &db.segments, documents).await }).await
    }

    async fn segments(&self, task: &TaskId, series: u64, query: SegmentQuery) -> Result<Vec<Segment>> {
        let (numbers, only_last) = match query {
            SegmentQuery::Starting(numbers) => (numbers, false),
            SegmentQuery::LastBy(number) => (0..=number, true),
        };
        let ids = segment_key(task, series, *numbers.start())..=segment_key(task, series, *numbers.end());
        self.run(|db| async move { page(&db.segments, ids, only_last).await }).await
    }

    async fn delete_series(&self, task: &TaskId, series: u64) -> Result<()> {
        let filter = within(segment_key(task, series, 0)..=segment_key(task, series, u64::MAX));
        self.run(|db| async move { db.segments.delete_many(filter).await.map(drop) }).await
    }

    async fn purge_segments(&self, now: Timestamp) -> Result<()> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(rename = "_id")]
            key: String,
        }
        loop {
            let due = self.run(|db| async move {
                let (segments, filter) = (db.segments.clone_with_type::<Row>(), doc! {"checkAt": {"$lte": date(now)}});
                let rows = segments.find(filter).projection(doc! {"_id": 1}).limit(CHECKED_AT_ONCE as i64).await?;
                rows.map_ok(|row| row.key).try_collect::<Vec<_>>().await
            });
            let due = due.await?;
            if due.is_empty() {
                return Ok(());
            }
            let tasks: Vec<_> = due.iter().filter_map(|key| task_of_segment(key)).collect();
            let stored = self.existing_tasks(&tasks).await?;
            let (kept, orphans): (Vec<_>, Vec<_>) =
                due.into_iter().partition(|key| task_of_segment(key).is_some_and(|task| stored.contains(&task)));
            // One statement each, since a clustered collection is scanned from the first value of an `$in` to the last.
            let keep = |key: String| rawdoc! {"q": {"_id": key}, "u": {"$unset": {"checkAt": 1}}};
            let kept: Vec<_> = kept.into_iter().map(keep).collect();
            let orphans: Vec<_> = orphans.into_iter().map(|key| delete_all(key.clone()..=key)).collect();
            self.run(|db| async move {
                db.write("delete", &db.segments, orphans).await?;
                db.write("update", &db.segments, kept).await.map(drop)
            })
            .await?;
        }
    }

    async fn delete_tasks(&self, ids: &[TaskId]) -> Result<()> {
        let events: Vec<_> = ids.iter().map(|id| delete_all(events_after(id, 0))).collect();
        let segments: Vec<_> = ids.iter().map(|id| delete_all(segment_keys(id))).collect();
        let tasks = doc! {"_id": any_of(ids)};
        self.run(|db| async move {
            db.write("delete", &db.events, events).await?;
            db.write("delete", &db.segments, segments).await?;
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
