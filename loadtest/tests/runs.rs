//! Short runs of the real program. They use the router that `cargo test --workspace` builds beside it.
#![allow(clippy::unwrap_used)]

use std::{fs, path::Path, process::Command};

use parking_lot::Mutex;
use serde_json::Value;
use testbed::{Cluster, Launch, free_port};

const LOADTEST: &str = env!("CARGO_BIN_EXE_loadtest");
/// So that runs do not compete for the machine.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// The figures and the page of a run that passes its checks.
fn run(args: &str) -> (Value, String) {
    let _turn = ONE_AT_A_TIME.lock();
    let folder = tempfile::tempdir().unwrap();
    let args = args.split(' ').chain(["--json", "out.json", "--html", "out.html"]);
    let output = Command::new(LOADTEST).args(args).current_dir(&folder).output().unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stderr),
        String::from_utf8_lossy(&output.stdout)
    );
    let [json, page] = ["out.json", "out.html"].map(|name| fs::read_to_string(folder.path().join(name)).unwrap());
    (serde_json::from_str::<Value>(&json).unwrap()["figures"].take(), page)
}

#[test]
fn every_watcher_of_a_stream_ends_with_the_stored_text() {
    let (cases, _) = run("streams --streams 5 --runs 1 --duration 1s");
    assert_eq!(cases[0]["router"][0]["intact"], 5, "{cases}");
}

#[test]
fn a_large_task_and_a_large_message_come_back_whole() {
    let (figures, _) = run("payload --kib 256 --runs 1 --duration 100ms");
    for work in ["taskMs", "messageThereAndBackMs", "messageOneWayMs"] {
        assert!(figures[work][0].is_number(), "{figures}");
    }
}

#[test]
fn waiting_tasks_are_drained_with_the_right_results() {
    let (cases, _) = run("backlog --tasks 100 --drain 100 --drain-limit 2m --settle 0s --runs 1 --duration 100ms");
    for (index, reason) in ["limited", "offline"].into_iter().enumerate() {
        assert!(cases[index]["reason"] == reason && cases[index]["drained"]["tasks"] == 100, "{cases}");
    }
}

#[test]
fn blocking_calls_are_answered_by_a_cluster_and_by_an_embedded_node() {
    let (figures, _) = run("a2a --only-send --runs 1 --duration 200ms");
    for server in ["1.0 JSON-RPC", "1.0 JSON-RPC, embedded"] {
        assert!(figures["runs"][server][0]["calls"].as_u64() > Some(0), "{figures}");
    }
}

#[tokio::test]
async fn load_is_checked_and_reported_and_nothing_is_lost_under_every_kind_of_fault() {
    let router = Launch::new(Path::new(LOADTEST).with_file_name("a2a-router"));
    let cluster = Cluster::start(router, [free_port(), free_port()]).await.unwrap();
    for load in [
        "--in-flight 8 --agents-per-socket 3 --screens 2",
        "--rate 200 --with-id",
        "--durable",
        "--recipients pairs",
        "--recipients topic --in-flight 4",
    ] {
        let (figures, page) =
            run(&format!("run --router {} --sockets 10 --duration 1s {load}", cluster.urls().join(",")));
        let outcome = &figures["outcome"];
        assert!(outcome["sent"].as_u64() > Some(0) && outcome["sent"] == outcome["received"], "{outcome}");
        assert!(page.contains("<svg") && page.contains("Latency p99"));
    }
    drop(cluster);

    let (findings, _) = run("chaos --faults 10 --rate 600 --task-rate 10 --stream-rate 3");
    for (count, least) in [("liveDelivered", 1000), ("durableAccepted", 100), ("tasks", 100)] {
        assert!(findings[count].as_u64() > Some(least), "{findings}");
    }
    for (count, least) in [("tasks", 30), ("chunksAcknowledged", 1000), ("moved", 0)] {
        assert!(findings["streams"][count].as_u64() > Some(least), "{findings}");
    }
}
