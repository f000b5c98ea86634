//! An artifact that comes in chunks: whatever happens, each watcher ends up with the text that is stored.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use futures_util::{StreamExt, stream::BoxStream};
use testbed::{Mongo, Node, Proxy, Redis};

use crate::{
    a2a::{at_once, events, rpc, rpc_request},
    harness::{webhook::Webhook, *},
    tasks::chunk,
};

/// The text of each artifact, by its id.
pub type Texts = BTreeMap<String, String>;

pub fn text_of(parts: &Value) -> String {
    parts.as_array().into_iter().flatten().filter_map(|part| part["text"].as_str()).collect()
}

pub fn texts_of(task: &Value) -> Texts {
    let entry = |artifact: &Value| (artifact["artifactId"].as_str().unwrap().to_owned(), text_of(&artifact["parts"]));
    task["artifacts"].as_array().into_iter().flatten().map(entry).collect()
}

fn words(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("{number} ")).collect()
}

/// A chunk with one of the [`words`], which is safe to send again.
fn word(given: &Value, number: usize) -> Value {
    with(chunk(given, &words(number..number + 1)), json!({"attempt": 1, "sequence": number + 1}))
}

/// Sends words without waiting for an answer, and returns the ids of the commands.
async fn pipeline(worker: &mut Peer, given: &Value, numbers: Range<usize>) -> Vec<u64> {
    let mut ids = Vec::new();
    for number in numbers {
        ids.push(worker.request(word(given, number)).await);
    }
    ids
}

pub async fn expect_acks(peer: &mut Peer, ids: &[u64]) {
    for id in ids {
        let answer = peer.answer(*id).await;
        assert_eq!(answer["type"], "ack", "{answer}");
    }
}

#[derive(Clone, Copy)]
enum Pace {
    Pipelined,
    StopAndWait,
}

/// Returns once every word is acknowledged.
async fn stream(worker: &mut Peer, given: &Value, numbers: Range<usize>, pace: Pace) {
    match pace {
        Pace::Pipelined => {
            let ids = pipeline(worker, given, numbers).await;
            expect_acks(worker, &ids).await;
        }
        Pace::StopAndWait => {
            for number in numbers {
                worker.call(word(given, number)).await;
            }
        }
    }
}

async fn stored(node: &Node, given: &Value) -> Value {
    rpc(node, given["target"].as_str().unwrap(), "GetTask", json!({"id": given["taskId"]})).await
}

/// What a client makes of a snapshot and the events after it.
#[derive(Default)]
struct View {
    /// The number of the last event, which A2A's snapshot does not give.
    event: Option<u64>,
    texts: Texts,
}

impl View {
    fn apply(&mut self, number: &Value, update: &Value) {
        let number = number.as_u64().unwrap_or_else(|| panic!("it has no number: {update}"));
        if let Some(before) = self.event.replace(number) {
            assert_eq!(number, before + 1, "{update}");
        }
        let Some(id) = update["artifact"]["artifactId"].as_str() else { return };
        let text = self.texts.entry(id.to_owned()).or_default();
        if update["append"] != true {
            text.clear();
        }
        text.push_str(&text_of(&update["artifact"]["parts"]));
    }

    fn apply_a2a(&mut self, event: &Value) {
        let update = event.get("artifactUpdate").unwrap_or(&event["statusUpdate"]);
        self.apply(&update["metadata"]["a2a-router"]["event"], update);
    }

    fn draft(&self) -> &str {
        self.texts.get("draft").map_or("", String::as_str)
    }
}

/// A socket that watches one task.
struct Watcher {
    peer: Peer,
    view: View,
}

impl Watcher {
    async fn join(node: &Node, given: &Value, options: Value) -> Self {
        let mut peer = Peer::connect(node, Some(TOKEN), false).await;
        let ack = peer.call(about(WATCH, given, options)).await;
        Self { peer, view: View { event: Some(ack["event"].as_u64().unwrap()), texts: texts_of(&ack["task"]) } }
    }

    /// The next update, or the finish.
    async fn next(&mut self) -> Value {
        let frame = self.peer.frame(|frame| frame["type"] == UPDATE || frame["type"] == FINISH).await;
        if frame["type"] == UPDATE {
            self.view.apply(&frame["event"], &frame);
        }
        frame
    }

    async fn until_shown(&mut self, text: &str) {
        while self.view.draft() != text {
            assert_eq!(self.next().await["type"], UPDATE, "it ended with `{}`", self.view.draft());
        }
    }

    async fn until_finish(&mut self) -> Value {
        loop {
            let frame = self.next().await;
            if frame["type"] == FINISH {
                return frame;
            }
        }
    }
}

/// An A2A client of SubscribeToTask.
struct Subscriber {
    events: BoxStream<'static, Value>,
    view: View,
}

impl Subscriber {
    async fn join(node: &Node, given: &Value) -> Self {
        let (agent, id) = (given["target"].as_str().unwrap(), json!({"id": given["taskId"]}));
        let mut events = events(rpc_request(node, agent, TOKEN, "SubscribeToTask", id)).await;
        let snapshot = events.next().await.unwrap();
        Self { events, view: View { event: None, texts: texts_of(&snapshot["task"]) } }
    }

    async fn until_end(mut self) -> View {
        while let Some(event) = self.events.next().await {
            self.view.apply_a2a(&event);
        }
        self.view
    }
}

/// A task in progress, with a watcher and a subscriber who have followed it from its start.
struct Watched {
    worker: Peer,
    given: Value,
    watcher: Watcher,
    subscriber: Subscriber,
}

impl Watched {
    /// The agent is on n1, and all others are on n0.
    async fn start(bed: &Bed, options: Value) -> Self {
        let mut worker = bed.agent(1, "worker").await;
        bed.peer(0).await.call(with(task("worker", "write"), options)).await;
        let given = worker.next(START).await;
        let watcher = Watcher::join(&bed.nodes[0], &given, json!({})).await;
        let subscriber = Subscriber::join(&bed.nodes[0], &given).await;
        Self { worker, given, watcher, subscriber }
    }

    async fn stream(&mut self, numbers: Range<usize>) {
        stream(&mut self.worker, &self.given, numbers, Pace::Pipelined).await;
    }

    /// The agent comes back on n0, and sends these words, of which the first may have been stored.
    async fn resume(&mut self, bed: &Bed, numbers: Range<usize>) {
        self.worker = bed.peer(0).await;
        self.worker.start_with(json!({"id": "worker", "name": "W"}), &[&self.given["taskId"]]).await;
        self.worker.call_with_retry(word(&self.given, numbers.start)).await;
        self.stream(numbers.start + 1..numbers.end).await;
    }

    async fn finish(&mut self) {
        self.worker.call(about(FINISH, &self.given, json!({}))).await;
    }

    /// Asserts that the task ends in `state`, with `text` stored and seen by both. Returns the stored task.
    async fn expect_end(mut self, bed: &Bed, state: &str, text: &str) -> Value {
        assert_eq!(self.watcher.until_finish().await["state"], state);
        let task = stored(&bed.nodes[0], &self.given).await;
        assert_eq!(task["artifacts"][0]["parts"], json!([{"text": text}]));
        assert_eq!(self.watcher.view.draft(), text);
        assert_eq!(self.subscriber.until_end().await.draft(), text);
        task
    }
}

/// Streams three times `third` words. Watchers join during the second third.
async fn check_late_watchers([calling, working, watching]: [&Node; 3], pace: Pace, third: usize) {
    let mut boss = Peer::connect(calling, Some(TOKEN), false).await;
    let mut worker = Peer::connect(working, Some(TOKEN), false).await;
    worker.start("worker").await;
    boss.call(task("worker", "write")).await;
    let given = worker.next(START).await;
    stream(&mut worker, &given, 0..third, pace).await;
    let ((), fresh, behind, subscriber) = tokio::join!(
        stream(&mut worker, &given, third..2 * third, pace),
        Watcher::join(watching, &given, json!({})),
        Watcher::join(watching, &given, json!({"after": 12})),
        Subscriber::join(watching, &given),
    );
    assert_eq!((behind.view.event, behind.view.draft()), (Some(12), words(0..10).as_str()));
    for view in [&fresh.view, &subscriber.view] {
        assert!(view.draft().starts_with(&words(0..third)), "{}", view.draft());
    }
    stream(&mut worker, &given, 2 * third..3 * third, pace).await;
    worker.call(about(FINISH, &given, json!({}))).await;

    let text = words(0..3 * third);
    assert_eq!(stored(watching, &given).await["artifacts"][0]["parts"], json!([{"text": text}]));
    let caller = Watcher { peer: boss, view: View { event: Some(0), texts: Texts::new() } };
    for mut watcher in [caller, fresh, behind] {
        assert_has(&watcher.until_finish().await, json!({"state": "TASK_STATE_COMPLETED", "result": text}));
        assert_eq!(watcher.view.draft(), text);
    }
    assert_eq!(subscriber.until_end().await.draft(), text);
}

#[tokio::test]
async fn watchers_who_join_a_pipelined_stream_on_another_node_get_each_event_once() {
    let bed = Bed::start(3, "").await;
    check_late_watchers([&bed.nodes[0], &bed.nodes[1], &bed.nodes[2]], Pace::Pipelined, 300).await;
}

#[tokio::test]
async fn watchers_who_join_a_stop_and_wait_stream_on_another_node_get_each_event_once() {
    let bed = Bed::start(3, "").await;
    check_late_watchers([&bed.nodes[0], &bed.nodes[1], &bed.nodes[2]], Pace::StopAndWait, 40).await;
}

#[tokio::test]
async fn watchers_who_join_a_stream_on_an_embedded_node_get_each_event_once() {
    for (pace, third) in [(Pace::Pipelined, 300), (Pace::StopAndWait, 40)] {
        let node = dev("").await;
        check_late_watchers([&node; 3], pace, third).await;
    }
}

#[tokio::test]
async fn a_task_that_is_read_in_mid_stream_has_every_acknowledged_chunk() {
    let bed = Bed::start(2, "").await;
    let mut worker = bed.agent(1, "worker").await;
    bed.peer(0).await.call(task("worker", "write")).await;
    let given = worker.next(START).await;
    for first in (0..200).step_by(40) {
        let ids = pipeline(&mut worker, &given, first..first + 40).await;
        expect_acks(&mut worker, &ids[..20]).await;
        for node in &bed.nodes {
            let task = stored(node, &given).await;
            let text = text_of(&task["artifacts"][0]["parts"]);
            assert!(text.starts_with(&words(0..first + 20)) && words(0..first + 40).starts_with(&text), "{task}");
            assert_eq!(task["status"]["state"], "TASK_STATE_WORKING");
        }
        expect_acks(&mut worker, &ids[20..]).await;
    }
}

#[tokio::test]
async fn chunks_of_two_artifacts_keep_their_names_metadata_and_data() {
    let bed = Bed::start(2, "").await;
    let Watched { mut worker, given, watcher, subscriber } = Watched::start(&bed, json!({})).await;
    let text = |id: &str, text: &str| json!({"artifact": {"artifactId": id, "parts": [{"text": text}]}});
    let data = json!({"data": {"$n": u64::MAX}});
    let chunks = [
        json!({"artifact": {"artifactId": "essay", "name": "Ensayo", "parts": [{"text": "año "}]}}),
        text("essay", "日本語"),
        with(text("essay", "🙂\"\n"), json!({"metadata": {"pct": 50}})),
        text("essay", "é"),
        json!({"artifact": {"artifactId": "essay", "parts": [data]}}),
        text("essay", "tras "),
        text("notes", "uno "),
        text("essay", "los "),
        text("notes", "dos "),
        text("notes", "tres"),
        json!({"artifact": {"artifactId": "essay", "metadata": {"k": 1}, "parts": [{"text": "datos"}]}}),
        with(text("essay", "."), json!({"lastChunk": true})),
    ];
    let mut ids = Vec::new();
    for sent in &chunks {
        ids.push(worker.request(about(UPDATE, &given, with(sent.clone(), json!({"append": true})))).await);
    }
    ids.push(worker.request(about(FINISH, &given, json!({}))).await);
    expect_acks(&mut worker, &ids).await;

    let task = stored(&bed.nodes[0], &given).await;
    let essay = json!([{"text": "año 日本語🙂\"\né"}, data, {"text": "tras los datos."}]);
    assert_eq!(
        task["artifacts"],
        json!([
            {"artifactId": "essay", "name": "Ensayo", "metadata": {"k": 1}, "parts": essay},
            {"artifactId": "notes", "parts": [{"text": "uno dos tres"}]},
        ])
    );
    let replay = Watcher::join(&bed.nodes[0], &given, json!({"after": 2})).await;
    for mut watcher in [watcher, replay] {
        for sent in &chunks {
            let update = watcher.next().await;
            assert_has(&update, with(json!({"metadata": null, "lastChunk": false}), sent.clone()));
        }
        watcher.until_finish().await;
        assert_eq!(watcher.view.texts, texts_of(&task));
    }
    assert_eq!(subscriber.until_end().await.texts, texts_of(&task));
}

#[tokio::test]
async fn a_cancel_from_another_node_keeps_just_the_chunks_that_were_acknowledged() {
    let bed = Bed::start(2, "").await;
    let (mut watched, mut boss) = (Watched::start(&bed, json!({})).await, bed.peer(0).await);
    watched.stream(0..50).await;
    let cancel = boss.request(about(CANCEL, &watched.given, json!({}))).await;
    let mut acknowledged = 50;
    for first in (50..).step_by(20).take(500) {
        let ids = pipeline(&mut watched.worker, &watched.given, first..first + 20).await;
        for (number, id) in (first..).zip(ids) {
            let answer = watched.worker.answer(id).await;
            if answer["type"] == "ack" {
                assert_eq!(number, acknowledged, "a chunk was taken after one was refused");
                acknowledged += 1;
            } else {
                assert_eq!(answer["code"], "task_ended", "{answer}");
            }
        }
        if acknowledged < first + 20 {
            break;
        }
    }
    assert!(acknowledged < 10_050, "the stream kept the cancel out");
    assert_eq!(boss.answer(cancel).await["state"], "TASK_STATE_CANCELED");
    assert_eq!(watched.worker.next(CANCEL).await["taskId"], watched.given["taskId"]);
    watched.expect_end(&bed, "TASK_STATE_CANCELED", &words(0..acknowledged)).await;
}

#[tokio::test]
async fn a_follow_up_from_another_node_reaches_an_agent_in_mid_stream() {
    let bed = Bed::start(2, "").await;
    let (mut watched, mut boss) = (Watched::start(&bed, json!({})).await, bed.peer(0).await);
    watched.stream(0..50).await;
    let follow_up = boss.request(about(START, &watched.given, json!({"task": "shorter"}))).await;
    let mut sent = 50;
    while watched.worker.count(START) == 0 {
        assert!(sent < 10_000, "the stream kept the follow-up out");
        watched.stream(sent..sent + 20).await;
        sent += 20;
    }
    expect_acks(&mut boss, &[follow_up]).await;
    assert_has(&watched.worker.next(START).await, json!({"task": "shorter", "attempt": 1}));
    watched.stream(sent..sent + 50).await;
    watched.finish().await;
    let task = watched.expect_end(&bed, "TASK_STATE_COMPLETED", &words(0..sent + 50)).await;
    assert_eq!(each(&task["history"], "parts"), json!([[{"text": "write"}], [{"text": "shorter"}]]));
}

#[tokio::test]
async fn a_task_times_out_only_once_its_stream_has_stopped() {
    let bed = Bed::start(2, "").await;
    let mut watched = Watched::start(&bed, json!({"timeoutMs": 3000})).await;
    // The stream lasts for twice the time-out.
    let mut pace = tokio::time::interval(Duration::from_millis(200));
    for number in 0..31 {
        pace.tick().await;
        watched.stream(number..number + 1).await;
    }
    let task = watched.expect_end(&bed, "TASK_STATE_FAILED", &words(0..31)).await;
    assert!(text_of(&task["status"]["message"]["parts"]).contains("timed out"), "{task}");
}

/// The agent's node stores 30 words, loses its way to the store, shows 10 more, and is killed.
async fn killed_with_unstored_chunks() -> (Bed, Watched) {
    let mut bed = Bed::start(1, "").await;
    let to_store = Proxy::start(shared_mongo().await.port).await.unwrap();
    let uri = format!("mongodb://127.0.0.1:{}/?directConnection=true", to_store.port);
    bed.launch = bed.launch.clone().env("MONGODB_URI", uri);
    bed.add_node().await;
    let mut watched = Watched::start(&bed, json!({})).await;
    watched.stream(0..30).await;
    watched.watcher.until_shown(&words(0..30)).await;
    to_store.cut();
    pipeline(&mut watched.worker, &watched.given, 30..40).await;
    watched.watcher.until_shown(&words(0..40)).await;
    bed.nodes[1].kill();
    watched.worker.closed().await;
    assert_eq!(watched.worker.count("ack"), 0, "a chunk was acknowledged that cannot have been stored");
    (bed, watched)
}

#[tokio::test]
async fn chunks_that_died_with_their_node_are_sent_again_and_appear_once() {
    let (bed, mut watched) = killed_with_unstored_chunks().await;
    watched.resume(&bed, 25..60).await;
    watched.finish().await;
    watched.expect_end(&bed, "TASK_STATE_COMPLETED", &words(0..60)).await;
}

#[tokio::test]
async fn chunks_that_died_with_their_node_are_taken_back_from_watchers_when_the_task_is_cancelled() {
    let (bed, watched) = killed_with_unstored_chunks().await;
    bed.peer(0).await.call_with_retry(about(CANCEL, &watched.given, json!({}))).await;
    watched.expect_end(&bed, "TASK_STATE_CANCELED", &words(0..30)).await;
}

#[tokio::test]
async fn a_stream_whose_node_is_killed_in_full_flow_goes_on_from_its_last_ack() {
    let mut bed = Bed::start(2, "").await;
    let mut watched = Watched::start(&bed, json!({})).await;
    let ids = pipeline(&mut watched.worker, &watched.given, 0..300).await;
    expect_acks(&mut watched.worker, &ids[..100]).await;
    pipeline(&mut watched.worker, &watched.given, 300..500).await;
    bed.nodes[1].kill();
    let text = text_of(&stored(&bed.nodes[0], &watched.given).await["artifacts"][0]["parts"]);
    assert!(text.starts_with(&words(0..100)), "{text}");
    watched.resume(&bed, 100..600).await;
    watched.finish().await;
    watched.expect_end(&bed, "TASK_STATE_COMPLETED", &words(0..600)).await;
}

#[tokio::test]
async fn chunks_that_failed_while_mongodb_was_away_are_taken_again_only_in_order() {
    let mut mongo = Mongo::start(None, "").await.unwrap();
    let bed = Bed::on(&mongo.uri(), Redis::start(None).await.unwrap(), 2, router().args("serve")).await;
    let mut watched = Watched::start(&bed, json!({})).await;
    watched.stream(0..30).await;
    mongo.kill();
    for id in pipeline(&mut watched.worker, &watched.given, 30..60).await {
        assert_eq!(watched.worker.answer(id).await["code"], "unavailable");
    }

    mongo.restart().unwrap();
    let path = format!("/a2a/worker/tasks/{}", watched.given["taskId"].as_str().unwrap());
    for node in &bed.nodes {
        eventually("the store is back", async || get(node, &path, Some(TOKEN)).await.0 == 200).await;
    }
    // Were it taken, those before it would count as repeats.
    watched.worker.refused(word(&watched.given, 60), "unavailable").await;
    watched.worker.refused(about(FINISH, &watched.given, json!({})), "unavailable").await;
    for number in 30..=60 {
        watched.worker.call_with_retry(word(&watched.given, number)).await;
    }
    watched.stream(61..90).await;
    watched.finish().await;
    watched.expect_end(&bed, "TASK_STATE_COMPLETED", &words(0..90)).await;
}

#[tokio::test]
async fn a_webhook_gets_every_chunk_in_order() {
    let (bed, webhook) = (Bed::start(2, "--outbound-allow 127.0.0.1").await, Webhook::start().await);
    let (mut worker, mut request) = (bed.agent(1, "worker").await, at_once("write"));
    request["configuration"]["taskPushNotificationConfig"] = json!({"url": webhook.url});
    rpc(&bed.nodes[0], "worker", "SendMessage", request).await;
    let given = worker.next(START).await;
    stream(&mut worker, &given, 0..100, Pace::Pipelined).await;
    stream(&mut worker, &given, 100..120, Pace::StopAndWait).await;
    worker.call(about(FINISH, &given, json!({}))).await;

    let mut view = View::default();
    for (_, event) in webhook.until_completed().await {
        view.apply_a2a(&event);
    }
    assert_eq!(view.draft(), words(0..120));
}

#[tokio::test]
async fn a_new_attempt_tells_watchers_what_an_artifact_of_an_earlier_turn_goes_back_to() {
    let node = dev("").await;
    let (mut boss, mut worker) =
        (Peer::connect(&node, Some(TOKEN), false).await, Peer::connect(&node, Some(TOKEN), false).await);
    worker.start("worker").await;
    boss.call(task("worker", "write")).await;
    let given = worker.next(START).await;
    worker.call(crate::tasks::chunk(&given, "kept")).await;
    worker.call(about(UPDATE, &given, json!({"state": "TASK_STATE_INPUT_REQUIRED"}))).await;
    boss.call(about(START, &given, json!({"task": "go on"}))).await;
    worker.next(START).await;
    for text in [" and", " lost"] {
        worker.call(crate::tasks::chunk(&given, text)).await;
    }

    let mut worker = Peer::connect(&node, Some(TOKEN), false).await;
    worker.start("worker").await;
    assert_eq!(worker.next(START).await["attempt"], 2);
    worker.call(crate::tasks::chunk(&given, " and new")).await;
    worker.call(about(FINISH, &given, json!({}))).await;
    assert_eq!(boss.next(FINISH).await["result"], "kept and new");
    let mut seen = String::new();
    for update in boss.unread.iter().filter(|frame| frame["artifact"].is_object()) {
        if update["append"] == false {
            seen.clear();
        }
        seen.push_str(update["artifact"]["parts"][0]["text"].as_str().unwrap());
    }
    assert_eq!(seen, "kept and new");
}
