//! The files in `deploy/`, in the programs that read them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use a2a_pb::protojson as pb;
use a2a_router::model::{Code, agent::AgentSpec};
use a2a_router_client::{Client, Event};
use parking_lot::Mutex;
use prost::Message;
use testbed::{Launch, Node, free_port, wait_for};
use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::harness::{
    programs::{ROOT, run},
    *,
};

fn deployed(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/deploy/{name}")).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Two Rust clients: `asker` sends numbered messages and tasks to `worker`, which finishes each task.
struct Load {
    stop: CancellationToken,
    rounds: watch::Receiver<usize>,
    received: Arc<Mutex<Vec<u32>>>,
    /// Gives the numbers of the messages, and the ids of the tasks, that were acknowledged.
    asking: JoinHandle<(Vec<u32>, Vec<String>)>,
}

impl Load {
    async fn start(asker_url: String, worker_url: String) -> Self {
        let (worker, mut work) = Client::connect(&[worker_url], TOKEN).await.unwrap();
        let (asker, mut news) = Client::connect(&[asker_url], TOKEN).await.unwrap();
        worker.start(AgentSpec::named("worker".parse().unwrap(), "W".into())).await.unwrap();
        asker.start(AgentSpec::named("asker".parse().unwrap(), "A".into())).await.unwrap();
        tokio::spawn(async move { while news.recv().await.is_some() {} });

        let received = Arc::new(Mutex::new(Vec::<u32>::new()));
        let inbox = received.clone();
        tokio::spawn(async move {
            while let Some(event) = work.recv().await {
                let Event::Frame(frame) = event else { continue };
                let frame = json!(frame);
                if frame["type"] == DIRECT {
                    inbox.lock().push(frame["text"].as_str().unwrap().parse().unwrap());
                } else if frame["type"] == START {
                    let finish = about(FINISH, &frame, json!({"attempt": frame["attempt"], "result": "all done"}));
                    let worker = worker.clone();
                    tokio::spawn(async move { worker.call_with_retry(finish).await });
                }
            }
        });

        let (stop, (count, rounds)) = (CancellationToken::new(), watch::channel(0));
        let stopped = stop.clone();
        let asking = tokio::spawn(async move {
            let (mut messages, mut tasks) = (Vec::new(), Vec::new());
            let mut pace = tokio::time::interval(Duration::from_millis(25));
            pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            for round in (0u32..).take_while(|_| !stopped.is_cancelled()) {
                pace.tick().await;
                let mut answers = Vec::new();
                for number in round * 20..(round + 1) * 20 {
                    answers.push((number, asker.request(direct("asker", "worker", number)).await));
                }
                let key = json!({"idempotencyKey": round.to_string()});
                match asker.call_with_retry(with(task("worker", round), key)).await {
                    Ok(ack) => tasks.push(ack["taskId"].as_str().unwrap().to_owned()),
                    Err(error) => assert!(error.code == Code::AgentOffline, "{error:?}"),
                }
                for (number, answer) in answers {
                    match answer.await {
                        Ok(_) => messages.push(number),
                        Err(error) => assert!(error.is_retryable() || error.code == Code::AgentOffline, "{error:?}"),
                    }
                }
                count.send_replace(tasks.len());
            }
            (messages, tasks)
        });
        Self { stop, rounds, received, asking }
    }

    /// Waits until ten more tasks have been accepted.
    async fn goes_on(&mut self) {
        let goal = *self.rounds.borrow() + 10;
        tokio::time::timeout(PATIENCE, self.rounds.wait_for(|done| *done >= goal)).await.unwrap().unwrap();
    }
}

fn a2a_request() -> Value {
    json!({"message": {"messageId": unique_name(), "role": "ROLE_USER", "parts": [{"text": "Work"}]}})
}

async fn call_by_grpc(url: &str) {
    let request = with(a2a_request(), json!({"tenant": "worker"}));
    let request = serde_json::from_value::<pb::SendMessageRequest>(request).unwrap().encode_to_vec();
    let body = [&[0][..], &(request.len() as u32).to_be_bytes()[..], &request[..]].concat();
    let h2c = reqwest::Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge().timeout(PATIENCE);
    let call = h2c.build().unwrap().post(format!("{url}/lf.a2a.v1.A2AService/SendMessage")).bearer_auth(TOKEN);
    let answer = call.header("content-type", "application/grpc").header("te", "trailers").body(body).send().await;
    let answer = answer.unwrap().bytes().await.unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("all done"), "{answer:?}");
}

/// The task ends only after its first event has arrived, so a proxy that buffers would fail.
async fn call_by_sse(url: &str, mut agent: Peer) {
    let call = http().post(format!("{url}/a2a/streamer/message:stream")).bearer_auth(TOKEN).json(&a2a_request());
    let mut stream = call.send().await.unwrap().error_for_status().unwrap();
    assert!(stream.chunk().await.unwrap().is_some());
    let given = agent.next(START).await;
    agent.call(about(FINISH, &given, json!({"result": "streamed"}))).await;
    assert!(stream.text().await.unwrap().contains("TASK_STATE_COMPLETED"));
}

#[tokio::test]
async fn haproxy_carries_a_rolling_restart_with_no_silent_loss_and_no_failed_task() {
    let mut bed = Bed::start(3, "").await;
    let listen = format!("127.0.0.1:{}", free_port());
    let mut launch = Launch::new(std::env::var_os("HAPROXY").unwrap_or_else(|| "haproxy".into()))
        .args("-db -n 500 -f haproxy.cfg")
        .file("haproxy.cfg", deployed("haproxy.cfg"))
        .env("LISTEN", &listen);
    for (node, number) in bed.nodes.iter().zip(1..) {
        launch = launch.env(&format!("NODE{number}"), format!("127.0.0.1:{}", node.port));
    }
    let (mut proxy, url) = (launch.spawn().unwrap(), format!("http://{listen}"));
    proxy.until(|| async { http().get(format!("{url}/readyz")).send().await.is_ok() }).await.unwrap();
    let until_seen = async |index: usize, state: &str| {
        let news = format!("Server nodes/node{} is ", index + 1);
        let seen = async || proxy.log().rsplit_once(&news).is_some_and(|(_, latest)| latest.starts_with(state));
        eventually(&format!("{news}{state}"), seen).await;
    };

    let mut load = Load::start(url.clone(), url.clone()).await;
    load.goes_on().await;
    for index in 0..3 {
        bed.nodes[index].terminate();
        assert!(bed.nodes[index].exit().await.unwrap().success());
        until_seen(index, "DOWN").await;
        load.goes_on().await;
        call_by_grpc(&url).await;
        call_by_sse(&url, bed.agent((index + 1) % 3, "streamer").await).await;
        bed.nodes[index].restart().unwrap();
        bed.nodes[index].ready().await.unwrap();
        until_seen(index, "UP").await;
    }
    load.goes_on().await;
    load.stop.cancel();
    let (messages, tasks) = load.asking.await.unwrap();

    let received = load.received;
    eventually("the last message arrives", async || received.lock().last() >= messages.last()).await;
    let received = received.lock().clone();
    assert!(received.is_sorted_by(|earlier, later| earlier < later), "out of order, or twice");
    let lost: Vec<_> = messages.iter().filter(|number| received.binary_search(number).is_err()).collect();
    assert!(lost.is_empty(), "acknowledged, and lost: {lost:?}");
    let http = http();
    for id in tasks {
        eventually(&format!("task {id} completes"), async || {
            let task = fetch(http.get(format!("{url}/a2a/worker/tasks/{id}")).bearer_auth(TOKEN)).await.1;
            assert_ne!(task["status"]["state"], "TASK_STATE_FAILED", "{task}");
            task["status"]["state"] == "TASK_STATE_COMPLETED"
        })
        .await;
    }
}

/// Stands in for the collector, with the series that `collector.yaml` describes.
const SPAN_METRICS: &str = "
groups:
  - name: collector
    rules:
      - record: a2a_spans_calls_total
        expr: sum(a2a_tasks_started_total)
        labels: {a2a_caller: asker, gen_ai_agent_id: worker, status_code: STATUS_CODE_ERROR}
";

#[tokio::test]
async fn every_dashboard_and_alert_query_finds_data_in_prometheus() {
    let mut bed = Bed::start(0, "").await;
    let mut targets = Vec::new();
    for _ in 0..2 {
        let target = format!("127.0.0.1:{}", free_port());
        bed.nodes.push(Node::start(bed.launch.clone().env("A2A_METRICS_LISTEN", &target), free_port()).await.unwrap());
        targets.push(target);
    }
    let config = deployed("prometheus/prometheus.yml")
        .replace(r#"["node1:9464", "node2:9464", "node3:9464"]"#, &json!(targets).to_string())
        .replace(r#"["collector:8889"]"#, "[]")
        .replace("[alerts.yml]", "[alerts.yml, spans.yml]")
        .replace("15s", "1s");
    let listen = format!("127.0.0.1:{}", free_port());
    let mut prometheus = Launch::new("prometheus")
        .args(&format!("--config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={listen}"))
        .file("prometheus.yml", config)
        .file("alerts.yml", deployed("prometheus/alerts.yml"))
        .file("spans.yml", SPAN_METRICS)
        .spawn()
        .unwrap();
    let http = http();
    let request = |path: &str| http.get(format!("http://{listen}/{path}"));
    let ready = || async { request("-/ready").send().await.is_ok_and(|answer| answer.status().is_success()) };
    prometheus.until(ready).await.unwrap();
    let has_data = async |query: &str| {
        let (status, answer) = fetch(request("api/v1/query").query(&[("query", query)])).await;
        assert_eq!(status, 200, "{query}: {answer}");
        items(&answer["data"]["result"]).any(|series| series["value"][1] != "NaN")
    };

    let mut queries = Vec::new();
    for file in std::fs::read_dir(format!("{ROOT}/deploy/grafana/dashboards")).unwrap() {
        let dashboard: Value = serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
        let written = targets.filter_map(|target| target["expr"].as_str());
        queries.extend(written.map(|query| query.replace("$__rate_interval", "1m").replace("$__range", "1h")));
    }
    assert!(queries.len() > 20);
    let rules = fetch(request("api/v1/rules?type=alert")).await.1;
    let rules: Vec<_> = items(&rules["data"]["groups"]).flat_map(|group| items(&group["rules"])).collect();
    assert!(rules.len() > 10);
    for rule in rules {
        assert!(rule["annotations"]["action"].is_string(), "{rule}");
        // Without its comparison, an alert's query has data while all is well.
        queries.push(rule["query"].as_str().unwrap().rsplitn(3, ' ').last().unwrap().to_owned());
    }

    let load = Load::start(bed.nodes[0].url(), bed.nodes[1].url()).await;
    let mut stray = bed.agent(0, "stray").await;
    let began = std::time::Instant::now();
    for query in &queries {
        while !has_data(query).await {
            assert!(began.elapsed() < PATIENCE, "no data: {query}");
            stray.refused(direct("stray", "nobody", "an error to count"), "unknown_agent").await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    load.stop.cancel();
    load.asking.await.unwrap();

    // A slow machine may well raise the alerts on latency.
    let raised = r#"ALERTS{alertname!~".*Slow"}"#;
    eventually("no alert is raised", async || !has_data(raised).await).await;
    bed.nodes[1].kill();
    bed.redis.kill();
    for alert in ["A2ANodeDown", "A2ARedisAway", "A2ANoLeader"] {
        let query = format!(r#"ALERTS{{alertname="{alert}"}}"#);
        wait_for(alert, async || has_data(&query).await.then_some(())).await.unwrap();
    }
}

async fn compose_services(bind: &str) -> Value {
    let mut launch = Launch::new("docker-compose").env("A2A_BIND", bind).args("--env-file /dev/null --file");
    launch.args.push(format!("{ROOT}/deploy/compose.yaml"));
    let printed = run(launch.args("config --format json")).await;
    serde_json::from_str::<Value>(&printed).unwrap_or_else(|_| panic!("{printed}"))["services"].take()
}

#[tokio::test]
async fn compose_accepts_the_file_and_publishes_only_the_router_and_only_if_asked() {
    for (bind, expected) in [("", vec![]), ("0.0.0.0", vec!["haproxy"])] {
        let services = compose_services(bind).await;
        let mut exposed = BTreeSet::new();
        for (name, service) in services.as_object().unwrap() {
            assert!(service["network_mode"].is_null(), "{name}");
            if items(&service["ports"]).any(|port| port["host_ip"] != "127.0.0.1") {
                exposed.insert(name.as_str());
            }
            for mount in items(&service["volumes"]).filter(|mount| mount["type"] == "bind") {
                assert!(std::fs::exists(mount["source"].as_str().unwrap()).unwrap(), "{mount}");
            }
        }
        assert_eq!(Vec::from_iter(exposed), expected);

        let seconds = |time: &Value| humantime::parse_duration(time.as_str().unwrap()).unwrap().as_secs();
        let node = &services["node1"];
        assert!(seconds(&node["stop_grace_period"]) >= 2 * seconds(&node["environment"]["A2A_DRAIN_PERIOD"]) + 10);
    }
}
