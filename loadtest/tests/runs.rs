//! Short runs of the real program. They use the router that `cargo test --workspace` builds beside it.
#![allow(clippy::unwrap_used)]

use std::{fs, path::Path, process::Command};

use serde_json::Value;
use testbed::{Cluster, Launch, free_port};

const LOADTEST: &str = env!("CARGO_BIN_EXE_loadtest");

/// The figures and the page of a run that passes its checks.
fn run(args: &str) -> (Value, String) {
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

/// One test, so that the two runs do not compete for the machine.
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

    let (findings, _) = run("chaos --faults 10 --rate 600 --task-rate 10");
    for (count, least) in [("liveDelivered", 1000), ("durableAccepted", 100), ("tasks", 100)] {
        assert!(findings[count].as_u64() > Some(least), "{findings}");
    }
}
