//! Each port's guarantees, checked on both of its adapters, and on two versions of MongoDB.

use std::{sync::Arc, time::Duration};

use a2a_router::{
    cluster::{Cluster, MemoryCluster, PresenceUpdate, RedisCluster},
    model::{
        Address, AgentKey, NodeId, TaskId, Timestamp,
        a2a::{Artifact, Part, TaskState},
        agent::Profile,
        message::{MessageNumber, MessageOutcome, StoredMessage},
        task::{
            Chunk, Event, Holder, HookProgress, Place, Requester, Segment, StreamProgress, TaskDetails, TaskHeader,
            TaskQueue, Webhooks,
        },
    },
    store::{
        Heartbeat, Listing, MessageSelection, MongoSettings, MongoStore, QueueQuery, SegmentQuery, SegmentRow,
        SqliteStore, Store, TaskQuery, TaskRow,
    },
};
use parking_lot::Mutex;
use testbed::{Launch, Mongo, Redis};

use crate::harness::*;

const DAY: Duration = Duration::from_hours(24);

fn new_database(mongo: &Mongo) -> MongoSettings {
    MongoSettings { uri: mongo.uri(), database: unique_name(), users: "u".into(), agents: "a".into() }
}

/// A test that fails has last printed the name of the store.
async fn on_every_store(check: impl AsyncFn(&dyn Store)) {
    let folder = tempfile::tempdir().unwrap();
    println!("on SQLite");
    check(&SqliteStore::open(folder.path()).unwrap()).await;
    for (name, mongo) in [("the newest MongoDB", shared_mongo().await), ("MongoDB 8.0", shared_mongo_8_0().await)] {
        println!("on {name}");
        check(&MongoStore::open(&new_database(mongo)).await.unwrap()).await;
    }
}

fn key(text: &str) -> AgentKey {
    text.parse().unwrap()
}

#[tokio::test]
async fn a_profile_keeps_its_owner_and_its_highest_generation() {
    let profile = |id: &str, owner: &str, generation, incarnation| -> Profile {
        let agent = json!({"id": id, "name": format!("${generation}"), "delayMs": 4_000_000_000_u32, "skills": [{"id": "s", "tags": ["ñ"]}]});
        serde_json::from_value(
            json!({"agent": agent, "owner": owner, "generation": generation, "incarnation": incarnation}),
        )
        .unwrap()
    };
    on_every_store(async |store| {
        assert_eq!([store.take_numbers(5).await.unwrap(), store.take_numbers(1).await.unwrap()], [1, 6]);
        let claims =
            [profile("a", "u", 2, 2), profile("a", "u", 4, 4), profile("a", "u", 3, 3), profile("a", "thief", 5, 5)];
        assert_eq!(store.claim_profiles(&claims).await.unwrap(), [profile("a", "u", 4, 2)]);
        store.claim_profiles(&[profile("b", "u", 6, 6), profile("c", "u", 7, 7)]).await.unwrap();
        assert_eq!(store.profiles_after(Some(claims[0].id()), 1).await.unwrap(), [profile("b", "u", 6, 6)]);
        store.remove_profiles(&[("a".parse().unwrap(), 3), ("b".parse().unwrap(), 6)]).await.unwrap();
        assert_eq!(store.profiles_after(None, 10).await.unwrap(), [profile("a", "u", 4, 2), profile("c", "u", 7, 7)]);

        let beat = |node| Heartbeat { node: NodeId(node), name: "n".to_owned(), joined: true, hears: false };
        store.beat(beat(1), DAY).await.unwrap();
        assert!(store.beat(beat(2), DAY).await.unwrap().contains(&beat(1)));
    })
    .await;
}

#[tokio::test]
async fn letters_come_in_order_and_keys_outlive_them_for_a_day() {
    let (now, [mine, theirs]) = (Timestamp::now(), ["a/1", "a/2"].map(key));
    let message = |id, mailbox: &AgentKey, key: Option<&str>| StoredMessage {
        id: MessageNumber(id),
        mailbox: mailbox.clone(),
        sender: "u".parse().unwrap(),
        frame: format!("ñ{id}"),
        accepted_at: now,
        key: key.map(str::to_owned),
    };
    on_every_store(async |store| {
        let pending = async |skip: &[MessageNumber], bytes| {
            store.messages(&mine, skip, 10, bytes).await.unwrap().iter().map(|(id, _)| id.0).collect::<Vec<_>>()
        };
        let outcome = async |id| store.message_outcome(MessageNumber(id)).await.unwrap().map(|(_, outcome)| outcome);
        let messages = [
            message(3, &mine, None),
            message(1, &mine, Some("k")),
            message(2, &mine, Some("k")),
            message(4, &mine, None),
            message(5, &theirs, None),
        ];
        assert_eq!(store.add_messages(&messages.each_ref()).await.unwrap(), [true, true, false, true, true]);
        assert_eq!((pending(&[], 100).await, pending(&[MessageNumber(1)], 1).await), (vec![1, 3, 4], vec![3]));
        assert_eq!(store.mailbox_size(&mine).await.unwrap(), [3, 9]);

        store.confirm_messages(&[(&mine, &[1, 3, 5].map(MessageNumber))]).await.unwrap();
        assert_eq!((pending(&[], 100).await, outcome(5).await), (vec![4], Some(MessageOutcome::Pending)));
        store.drop_messages(MessageSelection::In(std::slice::from_ref(&mine)), "gone", now + DAY).await.unwrap();
        store.purge(now).await.unwrap();
        assert_eq!(store.mailboxes_after(None, 10).await.unwrap(), std::slice::from_ref(&theirs));
        assert_eq!(
            store.message_with_key("k").await.unwrap().map(|id| (id.number, id.accepted_at)),
            Some((MessageNumber(1), now))
        );
        assert_eq!(outcome(4).await, Some(MessageOutcome::Dropped { reason: "gone".to_owned() }));
        store.purge(now + DAY).await.unwrap();
        assert_eq!(
            (store.message_with_key("k").await.unwrap(), outcome(4).await, outcome(5).await),
            (None, None, Some(MessageOutcome::Pending))
        );
    })
    .await;
}

/// It has what BSON would not keep: a key with a dollar sign, and an integer beyond 64 bits.
const FIRST_EVENT: &str = r#"{"number":1,"attempt":0,"size":300,"kind":{"asked":{"status":{"state":"TASK_STATE_SUBMITTED"},
    "message":{"messageId":"m","role":"ROLE_USER","parts":[{"data":{"$set":123456789012345678901234567890}},{"data":null}]}}}}"#;

fn task_id(text: &str) -> TaskId {
    text.parse().unwrap()
}

/// Version 1 of a task that waits for the agent `a/1`.
fn header(id: &str) -> TaskHeader {
    let (context, owner, caller) = ("c".parse().unwrap(), "u".parse().unwrap(), "u".parse().unwrap());
    let mut task = TaskHeader::new(task_id(id), context, key("a/1"), owner, caller);
    task.log.push(serde_json::from_str(FIRST_EVENT).unwrap());
    task
}

fn keyed(id: &str) -> TaskHeader {
    TaskHeader { key: Some("k".to_owned()), ..header(id) }
}

fn details_of(bytes: usize) -> TaskDetails {
    TaskDetails { recent: Some("x".repeat(bytes)), ..TaskDetails::default() }
}

fn text_chunk(number: u64, text: &str) -> Event {
    let artifact = Artifact { artifact_id: "draft".to_owned(), parts: vec![Part::text(text)], ..Artifact::default() };
    Event::chunk(number, 1, Chunk { artifact, append: true, last: false, metadata: None })
}

/// Two chunks, of which the first has this number.
fn segment(first: u64, text: &str) -> Segment {
    Segment::of_chunks(&[text_chunk(first, text), text_chunk(first + 1, "ñ")])
}

/// Says of each whether it was written.
async fn put_rows(store: &dyn Store, rows: Vec<TaskRow>) -> Vec<bool> {
    store.put_tasks(rows).await.unwrap().into_iter().map(Result::unwrap).collect()
}

async fn put(store: &dyn Store, tasks: &[&TaskHeader]) -> Vec<bool> {
    put_rows(store, tasks.iter().map(|task| TaskRow::new(task, None)).collect()).await
}

async fn add(store: &dyn Store, rows: Vec<SegmentRow>) -> Vec<bool> {
    store.add_segments(rows).await.unwrap().into_iter().map(Result::unwrap).collect()
}

/// The ids of the tasks, with spaces between them.
async fn found(store: &dyn Store, query: TaskQuery<'_>, limit: usize) -> String {
    let tasks = store.tasks(query, limit).await.unwrap();
    tasks.iter().map(|task| task.id.as_str()).collect::<Vec<_>>().join(" ")
}

/// The numbers at which the segments start.
async fn starts(store: &dyn Store, task: &str, series: u64, query: SegmentQuery) -> Vec<u64> {
    store.segments(&task_id(task), series, query).await.unwrap().iter().map(|segment| segment.first).collect()
}

async fn count_segments(store: &dyn Store, task: &str, series: u64) -> usize {
    starts(store, task, series, SegmentQuery::Starting(0..=u64::MAX)).await.len()
}

#[tokio::test]
async fn of_two_writes_to_one_version_of_a_task_one_wins() {
    let (first, same_key) = (keyed("t1"), keyed("t2"));
    let [ended, rival] =
        [TaskState::Completed, TaskState::Failed].map(|state| TaskHeader { version: 2, state, ..first.clone() });
    on_every_store(async |store| {
        assert_eq!(put(store, &[&first, &same_key, &header("t1")]).await, [true, false, false]);
        assert_eq!(store.tasks(TaskQuery::Key("k"), 5).await.unwrap(), std::slice::from_ref(&first));
        assert_eq!(put(store, &[&ended, &header("t3"), &rival]).await, [true, true, false]);
        assert_eq!(put(store, &[&TaskHeader { version: 4, ..rival.clone() }]).await, [false]);
        let ids = [first.id.clone(), same_key.id.clone()];
        assert_eq!(store.tasks(TaskQuery::Ids(&ids), 5).await.unwrap(), std::slice::from_ref(&ended));

        store.purge(first.created_at).await.unwrap();
        assert_eq!(put(store, &[&same_key]).await, [false]);
        store.purge(first.created_at + DAY).await.unwrap();
        assert_eq!(put(store, &[&same_key]).await, [true]);
    })
    .await;
}

#[tokio::test]
async fn a_later_version_of_a_missing_task_is_a_conflict_and_stores_nothing() {
    let [one, other] = ["t1", "t2"].map(|id| TaskHeader { version: 2, ..header(id) });
    on_every_store(async |store| {
        assert_eq!(put(store, &[&one, &other]).await, [false, false]);
        assert_eq!(store.task(&one.id).await.unwrap(), None);
        assert_eq!(found(store, TaskQuery::DueBy(one.due + DAY), 5).await, "");
        assert_eq!(put(store, &[&header("t1")]).await, [true]);
    })
    .await;
}

#[tokio::test]
async fn a_tasks_details_stay_until_a_write_brings_others() {
    let noted: TaskDetails = serde_json::from_str(r#"{"checkpoint":{"$set":123456789012345678901234567890}}"#).unwrap();
    let none = TaskDetails::default();
    let writes = [(None, &none), (Some(&noted), &noted), (None, &noted), (Some(&none), &none)];
    on_every_store(async |store| {
        for (version, (given, stored)) in (1..).zip(writes) {
            let task = TaskHeader { version, ..header("t1") };
            assert_eq!(put_rows(store, vec![TaskRow::new(&task, given)]).await, [true]);
            assert_eq!(store.task(&task_id("t1")).await.unwrap(), Some((task, stored.clone())));
        }
    })
    .await;
}

#[tokio::test]
async fn each_open_task_is_in_one_queue() {
    let address = Address::generate(NodeId(1));
    let held = |id: &str, state: TaskState| {
        let mut task = TaskHeader { state, ..header(id) };
        task.attempt.holder = Some(Holder { address, generation: 1 });
        task
    };
    let tasks = [
        header("t4"),
        header("t1"),
        TaskHeader { durable: true, ..header("t2") },
        header("t3"),
        held("t5", TaskState::Working),
        held("t6", TaskState::InputRequired),
        held("t7", TaskState::Completed),
        TaskHeader { agent: key("a/10"), ..header("t8") },
    ];
    let [durable, paused, ready, working] =
        [Place::ReadyDurable, Place::Paused(Some(address)), Place::Ready, Place::Working(address)]
            .map(|place| TaskQueue { agent: key("a/1"), place });
    let theirs = TaskQueue { agent: key("a/10"), place: Place::Ready };
    let (agents, waiting, second) = ([key("a/1"), key("b/1")], [ready.clone(), durable.clone()], task_id("t2"));
    let lengths = [(durable, 1_u64), (paused, 1), (ready, 3), (working, 1), (theirs, 1)];
    on_every_store(async |store| {
        assert_eq!(put(store, &tasks.each_ref()).await, [true; 8]);
        assert_eq!(store.task_queues(QueueQuery::Of(&agents)).await.unwrap(), lengths[..4]);
        assert!(store.task_queues(QueueQuery::Of(&[])).await.unwrap().is_empty());
        assert_eq!(store.task_queues(QueueQuery::After { queue: None, tasks: 100 }).await.unwrap(), lengths);
        let page = QueueQuery::After { queue: Some(&lengths[0].0), tasks: 4 };
        assert_eq!(store.task_queues(page).await.unwrap(), lengths[1..3]);
        assert_eq!(found(store, TaskQuery::Queued { queues: &waiting, after: None }, 3).await, "t1 t2 t3");
        assert_eq!(found(store, TaskQuery::Queued { queues: &waiting, after: Some(&second) }, 3).await, "t3 t4");

        let [taken, ended] = [held("t1", TaskState::Working), held("t2", TaskState::Canceled)]
            .map(|task| TaskHeader { version: 2, ..task });
        assert_eq!(put(store, &[&taken, &ended]).await, [true, true]);
        assert_eq!(found(store, TaskQuery::Queued { queues: &waiting, after: None }, 5).await, "t3 t4");
        let left = [1, 2, 3].map(|place| lengths[place].0.clone()).into_iter().zip([1_u64, 2, 2]).collect::<Vec<_>>();
        assert_eq!(store.task_queues(QueueQuery::Of(&agents)).await.unwrap(), left);
    })
    .await;
}

#[tokio::test]
async fn tasks_are_found_by_what_is_due_and_what_they_owe() {
    let (now, requesters, first) = (Timestamp::now(), [key("b/2")], task_id("t1"));
    let owing = |id: &str, days: u32| TaskHeader {
        due: now + DAY * days,
        requester: Some(Requester { agent: key("b/2"), address: Address::generate(NodeId(1)), informed: false }),
        ..header(id)
    };
    let webhooks = Some(Webhooks { node: NodeId(1), progress: vec![HookProgress { key: 1, sent: 0 }] });
    let tasks = [owing("t1", 2), owing("t2", 1), TaskHeader { webhooks, ..owing("t3", 3) }];
    on_every_store(async |store| {
        assert_eq!(put(store, &tasks.each_ref()).await, [true; 3]);
        assert_eq!(found(store, TaskQuery::DueBy(now + DAY * 2), 5).await, "t2 t1");
        assert_eq!(found(store, TaskQuery::OwedTo { agents: &requesters, after: Some(&first) }, 5).await, "t2 t3");
        assert_eq!(found(store, TaskQuery::WebhookNodeNotAmong(&[NodeId(2)]), 5).await, "t3");
        assert_eq!(found(store, TaskQuery::WebhookNodeNotAmong(&[NodeId(1)]), 5).await, "");

        assert_eq!(put(store, &[&TaskHeader { version: 2, due: now, ..header("t3") }]).await, [true]);
        assert_eq!(found(store, TaskQuery::DueBy(now + DAY * 2), 2).await, "t3 t2");
        assert_eq!(found(store, TaskQuery::OwedTo { agents: &requesters, after: None }, 5).await, "t1 t2");
        assert_eq!(found(store, TaskQuery::WebhookNodeNotAmong(&[NodeId(2)]), 5).await, "");
    })
    .await;
}

#[tokio::test]
async fn a_callers_tasks_are_listed_newest_first() {
    let now = Timestamp::now();
    let at = |id: &str, days: u32| TaskHeader { status_at: now + DAY * days, ..header(id) };
    let tasks = [
        at("t1", 2),
        TaskHeader { state: TaskState::Completed, ..at("t2", 1) },
        TaskHeader { context_id: "d".parse().unwrap(), ..at("t3", 1) },
        TaskHeader { caller: "v".parse().unwrap(), ..at("t4", 3) },
    ];
    let all = Listing { agent: key("a/1"), caller: tasks[0].caller.clone(), context: None, state: None, since: None };
    let listings = [
        (all.clone(), "t1 t3 t2", 3_u64),
        (Listing { context: Some(tasks[0].context_id.clone()), ..all.clone() }, "t1 t2", 2),
        (Listing { state: Some(TaskState::Completed), ..all.clone() }, "t2", 1),
        (Listing { since: Some(tasks[0].status_at), ..all.clone() }, "t1", 1),
    ];
    on_every_store(async |store| {
        assert_eq!(put(store, &tasks.each_ref()).await, [true; 4]);
        for (listing, ids, count) in &listings {
            assert_eq!(found(store, TaskQuery::Listed { listing, after: None }, 5).await, *ids);
            assert_eq!(store.count_tasks(listing).await.unwrap(), *count);
        }
        let third = (tasks[2].status_at, tasks[2].id.clone());
        assert_eq!(found(store, TaskQuery::Listed { listing: &all, after: Some(&third) }, 5).await, "t2");
        assert_eq!(found(store, TaskQuery::Recent { caller: None, before: None }, 2).await, "t4 t3");
        let earlier = TaskQuery::Recent { caller: Some(&all.caller), before: Some(&third.1) };
        assert_eq!(found(store, earlier, 5).await, "t2 t1");
    })
    .await;
}

#[tokio::test]
async fn rows_that_together_outgrow_a_mongodb_command_are_all_written() {
    let details = details_of(6 << 20);
    let rows = ["t1", "t2", "t3", "t1"].map(|id| TaskRow::new(&header(id), Some(&details)));
    on_every_store(async |store| assert_eq!(put_rows(store, rows.to_vec()).await, [true, true, true, false])).await;
}

#[tokio::test]
async fn a_row_that_is_too_large_for_mongodb_fails_alone() {
    // The first is too large for a document, and the second even for a command. SQLite takes both.
    for bytes in [16 << 20, 17 << 20] {
        let large = TaskRow::new(&header("t2"), Some(&details_of(bytes)));
        let tasks = vec![TaskRow::new(&header("t1"), None), large, TaskRow::new(&header("t3"), None)];
        let segments: Vec<_> = [segment(1, "a"), segment(3, &"x".repeat(bytes)), segment(5, "b")]
            .iter()
            .map(|segment| SegmentRow::new(&task_id("t1"), 1, segment))
            .collect();
        on_every_store(async |store| {
            let put = store.put_tasks(tasks.clone()).await.unwrap();
            let added = store.add_segments(segments.clone()).await.unwrap();
            for outcomes in [&put, &added] {
                assert!(matches!(outcomes[..], [Ok(true), Ok(true) | Err(_), Ok(true)]), "{bytes}: {outcomes:?}");
            }
            let stored = found(store, TaskQuery::Recent { caller: None, before: None }, 5).await;
            assert_eq!(stored, if put[1].is_ok() { "t3 t2 t1" } else { "t3 t1" });
            assert_eq!(starts(store, "t1", 1, SegmentQuery::LastBy(4)).await, [if added[1].is_ok() { 3 } else { 1 }]);
            assert_eq!(starts(store, "t1", 1, SegmentQuery::LastBy(5)).await, [5]);
        })
        .await;
    }
}

#[tokio::test]
async fn a_segments_place_is_taken_once_and_a_series_is_read_in_order() {
    let id = task_id("t1");
    let seal = Segment::seal(StreamProgress { last: 18, bytes: 9, sequence: Some(7), at: Timestamp::now() });
    let series = [segment(3, "a"), segment(15, "b"), segment(17, "c"), seal];
    on_every_store(async |store| {
        let mut rows: Vec<_> = series.iter().rev().map(|segment| SegmentRow::new(&id, 1, segment)).collect();
        rows.push(SegmentRow::new(&id, u64::MAX, &segment(3, "of another series")));
        rows.push(SegmentRow::new(&task_id("t10"), 1, &segment(3, "of another task")));
        assert_eq!(add(store, rows).await, [true; 6]);
        assert_eq!(add(store, vec![SegmentRow::new(&id, 1, &segment(19, "behind the seal"))]).await, [false]);

        assert_eq!(store.segments(&id, 1, SegmentQuery::Starting(0..=u64::MAX)).await.unwrap(), series);
        assert_eq!(starts(store, "t1", 1, SegmentQuery::Starting(4..=17)).await, [15, 17]);
        for (by, start) in [(2, None), (3, Some(3)), (16, Some(15)), (u64::MAX, Some(19))] {
            assert_eq!(starts(store, "t1", 1, SegmentQuery::LastBy(by)).await, Vec::<u64>::from_iter(start));
        }
        store.delete_series(&id, 1).await.unwrap();
        for (task, series, count) in [("t1", 1, 0), ("t1", u64::MAX, 1), ("t10", 1, 1)] {
            assert_eq!(count_segments(store, task, series).await, count, "series {series} of {task}");
        }
    })
    .await;
}

#[tokio::test]
async fn segments_whose_task_was_never_stored_are_purged_when_their_time_comes() {
    let now = Timestamp::now();
    // Each with the time to check it, and how many of its segments are left.
    let cases =
        [("stored", Some(now), 1), ("orphan", Some(now), 0), ("young", Some(now + DAY), 1), ("unmarked", None, 1)];
    on_every_store(async |store| {
        assert_eq!(put(store, &[&header("stored")]).await, [true]);
        for (task, check_at, _) in cases {
            let mut row = SegmentRow::new(&task_id(task), 1, &segment(1, "a"));
            row.check_at = check_at;
            assert_eq!(add(store, vec![row]).await, [true]);
        }
        store.purge_segments(now).await.unwrap();
        for (task, _, left) in cases {
            assert_eq!(count_segments(store, task, 1).await, left, "{task}");
        }
        store.purge_segments(now + DAY).await.unwrap();
        assert_eq!([count_segments(store, "stored", 1).await, count_segments(store, "young", 1).await], [1, 0]);
    })
    .await;
}

#[tokio::test]
async fn a_task_is_deleted_with_its_events_and_segments() {
    let tasks = [header("t1"), header("t10")];
    let ids = tasks.each_ref().map(|task| task.id.clone());
    let events: Vec<_> = (1..=20).map(|number| Event { number, ..tasks[0].log.tail[0].clone() }).collect();
    on_every_store(async |store| {
        assert_eq!(put(store, &tasks.each_ref()).await, [true; 2]);
        for id in &ids {
            store.archive_events(id, &events[..10]).await.unwrap();
            store.archive_events(id, &events).await.unwrap();
            let rows = [0, u64::MAX].map(|series| SegmentRow::new(id, series, &segment(1, "a")));
            assert_eq!(add(store, rows.to_vec()).await, [true; 2]);
        }
        store.delete_tasks(&ids[..1]).await.unwrap();
        assert_eq!(store.existing_tasks(&ids).await.unwrap(), ids[1..]);
        assert!(store.events(&ids[0], 0).await.unwrap().is_empty());
        assert_eq!(store.events(&ids[1], 8).await.unwrap(), events[8..]);
        for series in [0, u64::MAX] {
            assert_eq!([count_segments(store, "t1", series).await, count_segments(store, "t10", series).await], [0, 1]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_context_belongs_to_its_first_user_until_it_is_forgotten() {
    let task = header("t1");
    on_every_store(async |store| {
        let claim = async |user: &str| {
            store.claim_context(&task.agent, &task.context_id, &user.parse().unwrap()).await.unwrap().to_string()
        };
        assert_eq!([claim("one").await, claim("two").await], ["one", "one"]);
        store.forget_contexts(std::slice::from_ref(&task.agent)).await.unwrap();
        assert_eq!(claim("two").await, "two");
    })
    .await;
}

#[test]
fn a_newer_sqlite_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    rusqlite::Connection::open(folder.path().join("a2a-router.sqlite"))
        .unwrap()
        .pragma_update(None, "user_version", 3)
        .unwrap();
    assert!(format!("{:#}", SqliteStore::open(folder.path()).err().unwrap()).contains("format 3"));
}

#[tokio::test]
async fn a_newer_mongodb_database_is_refused() {
    for mongo in [shared_mongo().await, shared_mongo_8_0().await] {
        let settings = new_database(mongo);
        let meta = mongo.database(&settings.database).await.unwrap().collection::<bson::Document>("a2a_meta");
        meta.insert_one(bson::doc! {"_id": "format", "version": 3_i64}).await.unwrap();
        assert!(format!("{:#}", MongoStore::open(&settings).await.err().unwrap()).contains("format 3"));
    }
}

#[tokio::test]
async fn both_clusters_carry_batches_presence_and_one_lease() {
    let (redis, [one, two]) = (Redis::start(None).await.unwrap(), [NodeId(1), NodeId(2)]);
    let memory = MemoryCluster::new(one);
    let on_redis = |node| Box::new(RedisCluster::new(&redis.url(), "test", node).unwrap());
    let pairs: [[Box<dyn Cluster>; 2]; 2] =
        [[Box::new(memory.join(one)), Box::new(memory.join(two))], [on_redis(one), on_redis(two)]];
    for [first, second] in pairs {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let inbox = heard.clone();
        first.listen(Arc::new(drop)).await.unwrap();
        second.listen(Arc::new(move |batch| inbox.lock().extend(batch))).await.unwrap();
        for byte in 0..100 {
            first.publish(two, vec![byte]).await;
        }
        eventually("the batches arrive in order", async || heard.lock().iter().copied().eq(0..100)).await;
        assert!(first.round_trip().await && first.is_connected());
        first.roll_call(DAY).await.unwrap();
        assert!(second.roll_call(DAY).await.unwrap().contains(&one));

        let put: Vec<_> = (0..1500).map(|number| (Address::generate(one), number.to_string())).collect();
        let remove = vec![put[0].0];
        assert_eq!(first.update_presence(PresenceUpdate { put, remove: Vec::new(), step: 7 }).await.unwrap(), 7);
        assert_eq!(first.update_presence(PresenceUpdate { put: Vec::new(), remove, step: 1 }).await.unwrap(), 8);
        assert_eq!(second.presence(one).await.map(|(revision, entries)| (revision, entries.len())).unwrap(), (8, 1499));
        first.clear_presence().await.unwrap();
        assert_eq!(second.presence(one).await.unwrap(), (0, Vec::new()));

        assert_eq!([first.claim_lease(DAY).await.unwrap(), second.claim_lease(DAY).await.unwrap()], [one, one]);
        second.release_lease().await.unwrap();
        assert_eq!(second.claim_lease(DAY).await.unwrap(), one);
        first.release_lease().await.unwrap();
        assert_eq!(second.claim_lease(Duration::from_millis(50)).await.unwrap(), two);
        eventually("the lease runs out", async || first.claim_lease(DAY).await.unwrap() == one).await;
    }
}

#[tokio::test]
async fn letters_that_were_posted_together_are_settled_one_by_one() {
    let (now, boxes) = (Timestamp::now(), ["a/1", "b/1"].map(key));
    let message = |id: u64| StoredMessage {
        id: MessageNumber(id),
        mailbox: boxes[id as usize % 2].clone(),
        sender: if id % 500 == 8 { "v" } else { "u" }.parse().unwrap(),
        frame: "x".repeat(id as usize % 100),
        accepted_at: now,
        key: (id % 300 == 4).then(|| id.to_string()),
    };
    let messages: Vec<_> = (1..=3000).map(message).collect();
    on_every_store(async |store| {
        assert!(store.add_messages(&messages.iter().collect::<Vec<_>>()).await.unwrap().into_iter().all(|added| added));
        let (mut paged, mut sorted) = (Vec::<AgentKey>::new(), boxes.to_vec());
        while let [next] = &store.mailboxes_after(paged.last(), 1).await.unwrap()[..] {
            paged.push(next.clone());
        }
        sorted.sort();
        assert_eq!(paged, sorted);
        let mut left: Vec<_> = messages.iter().filter(|message| message.mailbox == boxes[0]).collect();
        for step in [7, 3, 2] {
            let confirmed: Vec<_> =
                left.extract_if(.., |message| message.id.0 / 2 % step == 0).map(|it| it.id).collect();
            store.confirm_messages(&[(&boxes[0], &confirmed)]).await.unwrap();
            let expected: Vec<_> = left.iter().map(|message| (message.id, message.frame.clone())).collect();
            assert_eq!(store.messages(&boxes[0], &[left[0].id], 2000, 1 << 20).await.unwrap(), expected[1..]);
            let bytes = left.iter().map(|message| message.frame.len() as u64).sum();
            assert_eq!(store.mailbox_size(&boxes[0]).await.unwrap(), [left.len() as u64, bytes]);
        }
        let last = left[left.len() - 1].id;
        assert_eq!(store.message_outcome(last).await.unwrap().unwrap().1, MessageOutcome::Pending);
        store
            .confirm_messages(&[(&boxes[0], &left.iter().map(|message| message.id).collect::<Vec<_>>())])
            .await
            .unwrap();
        assert_eq!(store.message_outcome(last).await.unwrap(), None);
        assert_eq!(store.mailboxes_after(None, 10).await.unwrap(), boxes[1..]);
    })
    .await;
}

#[tokio::test]
async fn mongodb_neither_acknowledges_nor_shows_what_a_crash_could_undo() {
    for mongod in [Launch::new("mongod"), mongod_8_0()] {
        check_journaling(&Mongo::launch(mongod, "--setParameter enableTestCommands=1").await.unwrap()).await;
    }
}

async fn check_journaling(mongo: &Mongo) {
    let settings = new_database(mongo);
    let store: &dyn Store = &MongoStore::open(&settings).await.unwrap();
    let db = mongo.database(&settings.database).await.unwrap();
    const FLUSHER: &str = "pauseJournalFlusherBeforeFlush";
    let admin = mongo.database("admin").await.unwrap();
    let journal =
        async |mode: &str| admin.run_command(bson::doc! {"configureFailPoint": FLUSHER, "mode": mode}).await.unwrap();
    let task = keyed("t1");
    let segments = vec![SegmentRow::new(&task.id, 1, &segment(2, "a"))];
    let (id, mailbox, sender, accepted_at) = (MessageNumber(1), key("a/1"), task.caller.clone(), task.created_at);
    let message = StoredMessage { id, mailbox, sender, frame: "{}".to_owned(), accepted_at, key: None };
    let (messages, tasks, paused) = ([&message], vec![TaskRow::new(&task, None)], std::cell::Cell::new(true));

    let entered = journal("alwaysOn").await.get("count").and_then(bson::Bson::as_i64).unwrap_or(0);
    let stopped = bson::doc! {"waitForFailPoint": FLUSHER, "timesEntered": entered + 1, "maxTimeMS": 60_000};
    admin.run_command(stopped).await.unwrap();
    let reads = async {
        for name in ["a2a_mail", "a2a_tasks", "a2a_task_segments"] {
            let stored = db.collection::<bson::Document>(name);
            eventually("it is written", async || stored.count_documents(bson::doc! {}).await.unwrap() == 1).await;
        }
        tokio::join!(
            async { (store.messages(&message.mailbox, &[], 1, 100).await.unwrap().len(), paused.get()) },
            async { (store.tasks(TaskQuery::Key("k"), 1).await.unwrap().len(), paused.get()) },
            async {
                let waiting = bson::doc! {"currentOp": 1, "command.delete": "a2a_meta"};
                let count =
                    async || admin.run_command(waiting.clone()).await.unwrap().get_array("inprog").unwrap().len();
                eventually("both reads wait", async || count().await == 2).await;
                paused.set(false);
                journal("off").await;
            }
        )
    };
    let (added, put, appended, (messages, tasks, ())) = tokio::join!(
        async { (store.add_messages(&messages).await.unwrap().len(), paused.get()) },
        async { (store.put_tasks(tasks).await.unwrap().len(), paused.get()) },
        async { (store.add_segments(segments).await.unwrap().len(), paused.get()) },
        reads
    );
    assert_eq!([added, put, appended, messages, tasks], [(1, false); 5]);
}
