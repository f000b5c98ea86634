//! Each port's guarantees, checked on both of its adapters.

use std::{sync::Arc, time::Duration};

use a2a_router::{
    cluster::{Cluster, MemoryCluster, PresenceUpdate, RedisCluster},
    model::{
        Address, AgentKey, NodeId, Timestamp,
        a2a::TaskState,
        agent::Profile,
        message::{MessageNumber, MessageOutcome, StoredMessage},
        task::{Event, TaskRecord},
    },
    store::{Heartbeat, MessageSelection, MongoSettings, MongoStore, SqliteStore, Store, TaskQuery},
};
use parking_lot::Mutex;
use testbed::Redis;

use crate::harness::*;

const DAY: Duration = Duration::from_hours(24);

async fn on_both_stores(check: impl AsyncFn(&dyn Store)) {
    let folder = tempfile::tempdir().unwrap();
    check(&SqliteStore::open(folder.path()).unwrap()).await;
    let settings = MongoSettings {
        uri: shared_mongo().await.uri(),
        database: unique_name(),
        users: "u".into(),
        agents: "a".into(),
    };
    check(&MongoStore::open(&settings).await.unwrap()).await;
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
    on_both_stores(async |store| {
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
    on_both_stores(async |store| {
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

/// This is also format 1 of a stored task, which every later release must read.
const TASK: &str = r#"{"id":"t1","version":1,"contextId":"c","agent":"a/1","owner":"u","caller":"u","key":"k","durable":false,
    "requester":{"agent":"b/2","address":"addr_0000000000000001_0123456789abcdef0123456789abcdef","informed":false},
    "createdAt":"2027-01-01T00:00:00.000Z","state":"TASK_STATE_SUBMITTED","statusAt":"2027-01-01T00:00:00.000Z",
    "due":"2027-01-01T01:00:00.000Z","asks":[1],"handed":0,"lastAsk":1,"attempt":0,"former":[],"reported":false,"answered":false,
    "artifacts":[],"kept":0,"watchers":["0000000000000001"],"events":1,"bytes":300,"tail":[{"number":1,"attempt":0,"size":300,
    "kind":{"asked":{"status":{"state":"TASK_STATE_SUBMITTED"},"message":{"messageId":"m","role":"ROLE_USER",
    "parts":[{"data":{"$set":123456789012345678901234567890}},{"data":null}]}}}}]}"#;

#[tokio::test]
async fn of_two_writes_to_one_version_of_a_task_one_wins() {
    let first: TaskRecord = serde_json::from_str(TASK).unwrap();
    let same_key = TaskRecord { id: "t2".parse().unwrap(), ..first.clone() };
    let [ended, rival] = [TaskState::Completed, TaskState::Failed].map(|state| TaskRecord {
        version: 2,
        state,
        asks: Vec::new(),
        ..first.clone()
    });
    on_both_stores(async |store| {
        let find = async |query| store.tasks(query).await.unwrap();
        let (agents, requesters, ids) = ([key("a/1")], [key("b/2")], [first.id.clone()]);
        let waiting = TaskQuery::Waiting { agent: &first.agent, holder: Address::generate(NodeId(1)), limit: 5 };
        assert_eq!(store.put_tasks(&[&first, &same_key]).await.unwrap(), [true, false]);
        for query in
            [TaskQuery::Key("k"), waiting, TaskQuery::OwedTo(&requesters), TaskQuery::Due { by: first.due, limit: 5 }]
        {
            assert_eq!(find(query).await, std::slice::from_ref(&first), "{query:?}");
        }
        assert_eq!(store.open_tasks(Some(&agents)).await.unwrap(), [first.brief()]);

        assert_eq!(store.put_tasks(&[&ended, &rival]).await.unwrap(), [true, false]);
        assert_eq!(find(TaskQuery::Ids(&ids)).await, std::slice::from_ref(&ended));
        assert_eq!((find(waiting).await.len(), store.open_tasks(None).await.unwrap().len()), (0, 0));
        store.purge(first.created_at + DAY).await.unwrap();
        assert_eq!(store.put_tasks(&[&same_key]).await.unwrap(), [true]);

        let events: Vec<_> = (1..=20).map(|number| Event { number, ..first.tail[0].clone() }).collect();
        store.archive_events(&first.id, &events[..10]).await.unwrap();
        store.archive_events(&first.id, &events).await.unwrap();
        assert_eq!(store.events(&first.id, 8).await.unwrap(), events[8..]);
        store.delete_tasks(&ids).await.unwrap();
        assert_eq!((find(TaskQuery::Ids(&ids)).await.len(), store.events(&first.id, 0).await.unwrap().len()), (0, 0));

        let claim = async |user: &str| {
            store.claim_context(&first.agent, &first.context_id, &user.parse().unwrap()).await.unwrap().to_string()
        };
        assert_eq!([claim("one").await, claim("two").await], ["one", "one"]);
        store.forget_contexts(&agents).await.unwrap();
        assert_eq!(claim("two").await, "two");
    })
    .await;
}

#[test]
fn a_newer_sqlite_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    rusqlite::Connection::open(folder.path().join("a2a-router.sqlite"))
        .unwrap()
        .pragma_update(None, "user_version", 2)
        .unwrap();
    assert!(format!("{:#}", SqliteStore::open(folder.path()).err().unwrap()).contains("format 2"));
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
    on_both_stores(async |store| {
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
    let mongo = testbed::Mongo::start(None, "--setParameter enableTestCommands=1").await.unwrap();
    let settings = MongoSettings { uri: mongo.uri(), database: "d".into(), users: "u".into(), agents: "a".into() };
    let store: &dyn Store = &MongoStore::open(&settings).await.unwrap();
    let db = mongo.database("d").await.unwrap();
    const FLUSHER: &str = "pauseJournalFlusherBeforeFlush";
    let admin = mongo.database("admin").await.unwrap();
    let journal =
        async |mode: &str| admin.run_command(bson::doc! {"configureFailPoint": FLUSHER, "mode": mode}).await.unwrap();
    let task: TaskRecord = serde_json::from_str(TASK).unwrap();
    let (id, mailbox, sender, accepted_at) = (MessageNumber(1), key("a/1"), task.caller.clone(), task.created_at);
    let message = StoredMessage { id, mailbox, sender, frame: "{}".to_owned(), accepted_at, key: None };
    let (messages, tasks, paused) = ([&message], [&task], std::cell::Cell::new(true));

    let entered = journal("alwaysOn").await.get("count").and_then(bson::Bson::as_i64).unwrap_or(0);
    let stopped = bson::doc! {"waitForFailPoint": FLUSHER, "timesEntered": entered + 1, "maxTimeMS": 60_000};
    admin.run_command(stopped).await.unwrap();
    let reads = async {
        for name in ["a2a_mail", "a2a_tasks"] {
            let stored = db.collection::<bson::Document>(name);
            eventually("it is written", async || stored.count_documents(bson::doc! {}).await.unwrap() == 1).await;
        }
        tokio::join!(
            async { (store.messages(&message.mailbox, &[], 1, 100).await.unwrap().len(), paused.get()) },
            async { (store.tasks(TaskQuery::Key("k")).await.unwrap().len(), paused.get()) },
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
    let (added, put, (messages, tasks, ())) = tokio::join!(
        async { (store.add_messages(&messages).await.unwrap().len(), paused.get()) },
        async { (store.put_tasks(&tasks).await.unwrap().len(), paused.get()) },
        reads
    );
    assert_eq!([added, put, messages, tasks], [(1, false); 4]);
}
