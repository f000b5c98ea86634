//! Files: uploads and downloads, who may read them, quotas, and when they go.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{future::join_all, stream};
use mongodb::bson::{Document, doc};
use reqwest::{Body, RequestBuilder};
use sha2::{Digest, Sha256};
use testbed::{Bucket, Node};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::{programs::run, *};

pub const MIB: usize = 1 << 20;

/// Not text, and different in each piece.
pub fn binary(size: usize) -> Vec<u8> {
    let mut bytes = (0..=250_u8).rev().collect::<Vec<_>>().repeat(size / 251 + 1);
    bytes.truncate(size);
    bytes
}

/// A body of unknown length.
fn chunked(bytes: &[u8]) -> Body {
    let chunks: Vec<std::io::Result<Vec<u8>>> = bytes.chunks(100_000).map(|chunk| Ok(chunk.to_vec())).collect();
    Body::wrap_stream(stream::iter(chunks))
}

fn post(node: &Node, token: &str, name: &str, body: impl Into<Body>) -> RequestBuilder {
    http().post(format!("{}/api/files", node.url())).query(&[("filename", name)]).bearer_auth(token).body(body)
}

/// A file of the example user.
pub async fn upload(node: &Node, body: impl Into<Body>) -> Value {
    let (status, file) = fetch(post(node, TOKEN, "data.bin", body)).await;
    assert_eq!(status, 200, "{file}");
    file
}

pub fn by_id(node: &Node, verb: &str, file: &Value, token: &str) -> RequestBuilder {
    let url = format!("{}/api/files/{}", node.url(), file["fileId"].as_str().unwrap());
    http().request(verb.parse().unwrap(), url).bearer_auth(token)
}

pub fn by_url(url: &Value) -> RequestBuilder {
    http().get(url.as_str().unwrap_or_else(|| panic!("not a URL: {url}")))
}

pub async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

pub async fn download(request: RequestBuilder) -> Vec<u8> {
    request.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap().to_vec()
}

async fn until_gone(file: &Value) {
    eventually("the file is gone", async || status(by_url(&file["url"])).await == 404).await;
}

/// Returns once more than a file's life has passed for all that were uploaded or named before.
async fn outlive_files(node: &Node) {
    for _ in 0..2 {
        until_gone(&upload(node, "unnamed").await).await;
    }
}

/// Declares `length` bytes, and sends `start`.
async fn begin_upload(node: &Node, length: u64, start: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
    let head = format!(
        "POST /api/files?filename=a HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {TOKEN}\r\n\
         content-length: {length}\r\n\r\n"
    );
    stream.write_all(&[head.as_bytes(), start].concat()).await.unwrap();
    stream
}

pub async fn status_line(mut stream: TcpStream) -> String {
    let mut line = [0; 12];
    tokio::time::timeout(PATIENCE, stream.read_exact(&mut line)).await.unwrap().unwrap();
    String::from_utf8_lossy(&line).into_owned()
}

async fn stored(bed: &Bed, collection: &str) -> u64 {
    bed.db.collection::<Document>(collection).count_documents(doc! {}).await.unwrap()
}

async fn until_nothing_is_stored(bed: &Bed) {
    for collection in ["a2a_files", "a2a_file_uses", "a2a_file_pieces"] {
        eventually(&format!("{collection} is empty"), async || stored(bed, collection).await == 0).await;
    }
}

/// Returns the last file, which has several pieces.
async fn assert_round_trips(from: &Node, to: &Node) -> Value {
    let mut file = Value::Null;
    for (size, is_chunked) in [(0, false), (1, true), (4 * MIB, false), (9 * MIB + 7, true)] {
        let bytes = binary(size);
        file = upload(from, if is_chunked { chunked(&bytes) } else { Body::from(bytes.clone()) }).await;
        assert_has(&file, json!({"size": size, "sha256": hex::encode(Sha256::digest(&bytes))}));
        assert!(download(by_id(to, "GET", &file, TOKEN)).await == bytes, "{size} bytes");
        assert!(download(by_url(&file["url"])).await == bytes, "{size} bytes");
    }
    let (bytes, size) = (binary(9 * MIB + 7), 9 * MIB + 7);
    let ranges = [
        ("0-0".to_owned(), 0..1),
        (format!("{}-{}", 4 * MIB - 2, 4 * MIB + 1), 4 * MIB - 2..4 * MIB + 2),
        (format!("{MIB}-"), MIB..size),
        ("-10".to_owned(), size - 10..size),
        (format!("{}-{}", size - 1, 2 * size), size - 1..size),
    ];
    for (asked, range) in ranges {
        let answer = by_id(to, "GET", &file, TOKEN).header("range", format!("bytes={asked}")).send().await.unwrap();
        assert_eq!(answer.status().as_u16(), 206, "{asked}");
        let expected = format!("bytes {}-{}/{size}", range.start, range.end - 1);
        assert_eq!(answer.headers()["content-range"], expected.as_str());
        assert!(answer.bytes().await.unwrap()[..] == bytes[range], "{asked}");
    }
    assert_eq!(status(by_id(to, "GET", &file, TOKEN).header("range", format!("bytes={size}-"))).await, 416);
    assert_eq!(status(by_id(to, "HEAD", &file, TOKEN).header("range", "bytes=0-1,5-6")).await, 200);
    file
}

#[tokio::test]
async fn a_file_goes_in_through_one_node_and_comes_out_of_another_whole_or_in_ranges() {
    let bed = Bed::start(2, "").await;
    let file = assert_round_trips(&bed.nodes[0], &bed.nodes[1]).await;
    assert_eq!(status(by_id(&bed.nodes[1], "DELETE", &file, TOKEN)).await, 200);
    assert_eq!(status(by_url(&file["url"])).await, 404);
}

#[tokio::test]
async fn an_embedded_node_keeps_files_through_a_restart() {
    let mut node = dev("").await;
    let file = assert_round_trips(&node, &node).await;
    node.restart().unwrap();
    node.ready().await.unwrap();
    assert!(download(by_url(&file["url"])).await == binary(9 * MIB + 7));
    assert_eq!(status(by_id(&node, "DELETE", &file, TOKEN)).await, 200);
    assert_eq!(status(by_url(&file["url"])).await, 404);
}

#[tokio::test]
async fn a_bucket_takes_new_files_and_older_ones_still_come_from_the_store() {
    let (bucket, mut bed) = (Bucket::start().await.unwrap(), Bed::start(1, "").await);
    let older = upload(&bed.nodes[0], "before the bucket").await;
    bed.launch = bucket.used_by(bed.launch.clone());
    bed.add_node().await;
    bed.add_node().await;
    let file = assert_round_trips(&bed.nodes[1], &bed.nodes[2]).await;
    let id = file["fileId"].as_str().unwrap();
    assert!(bucket.holds(id).await.unwrap());
    assert_eq!(download(by_id(&bed.nodes[2], "GET", &older, TOKEN)).await, b"before the bucket");
    let (status_without, refusal) = fetch(by_id(&bed.nodes[0], "GET", &file, TOKEN)).await;
    assert!(status_without == 503 && refusal.to_string().contains("A2A_FILES_URL"), "{refusal}");
    assert_eq!(status(by_id(&bed.nodes[2], "DELETE", &file, TOKEN)).await, 200);
    assert!(!bucket.holds(id).await.unwrap());

    let wrong = bed.launch.clone().env("A2A_FILES_URL", "s3://missing").env("A2A_LISTEN", "127.0.0.1:0");
    let printed = programs::fail(wrong.env("A2A_DECISION_MODEL", "none")).await;
    assert!(printed.contains("A2A_FILES_URL") && !printed.contains("test-secret"), "{printed}");
}

#[tokio::test]
async fn a_file_is_always_a_download_and_never_a_page() {
    let node = dev("").await;
    let page = post(&node, TOKEN, "../año \"1\"\r\n.html", "<h1>Hola</h1>").header("content-type", "text/html");
    let file = fetch(page).await.1;
    for request in [by_url(&file["url"]), by_id(&node, "HEAD", &file, TOKEN)] {
        let answer = request.send().await.unwrap();
        let expected = [
            ("content-type", "application/octet-stream"),
            ("content-length", "13"),
            ("x-content-type-options", "nosniff"),
            ("content-security-policy", "sandbox; default-src 'none'"),
            ("content-disposition", "attachment; filename=\"a_o _1_.html\"; filename*=UTF-8''a%C3%B1o%20%221%22.html"),
        ];
        for (name, value) in expected {
            assert_eq!(answer.headers()[name], value);
        }
    }
}

#[tokio::test]
async fn an_id_needs_the_token_of_a_party_and_a_url_needs_its_secret() {
    let bed = Bed::start(2, "").await;
    let (node, mut sender) = (&bed.nodes[1], bed.agent(0, "sender").await);
    let mut other = Peer::connect(&bed.nodes[0], Some(OTHER), false).await;
    other.start("other").await;
    assert_eq!(status(http().post(format!("{}/api/files", node.url())).body("x")).await, 401);
    for (way, kind) in [("live", DIRECT), ("durable", DIRECT), ("task", START)] {
        let file = upload(node, way).await;
        let (url, id) = (file["url"].as_str().unwrap(), file["fileId"].as_str().unwrap());
        let wrong = format!("{}{}", &url[..url.len() - 16], "0".repeat(16));
        assert_eq!(status(http().get(&wrong)).await, 404);
        assert_eq!(get(node, &format!("/api/files/{id}"), None).await.0, 401);
        assert_eq!(status(http().get(url).bearer_auth("for another service")).await, 200);
        assert_eq!(status(by_id(node, "GET", &file, ADMIN)).await, 200);

        let naming = |url: &str| match way {
            "live" => with(direct("sender", "other", "see"), json!({"data": {"file": url}})),
            "durable" => durable("sender", "other", url),
            _ => task("other", format!("read {url}")),
        };
        sender.call(naming(&wrong)).await;
        other.next(kind).await;
        for verb in ["GET", "HEAD", "DELETE"] {
            assert_eq!(status(by_id(node, verb, &file, OTHER)).await, 404, "{way}");
        }
        sender.call(naming(url)).await;
        other.next(kind).await;
        assert_eq!(download(by_id(node, "GET", &file, OTHER)).await, way.as_bytes());
    }
}

#[tokio::test]
async fn messages_that_name_a_file_keep_their_place() {
    let node = dev("").await;
    let (file, mut peer) = (upload(&node, "x").await, Peer::connect(&node, Some(TOKEN), false).await);
    peer.start("me").await;
    let url = file["url"].as_str().unwrap();
    let texts: Vec<_> = (0..30).map(|number| format!("{number} {}", if number % 3 == 0 { url } else { "" })).collect();
    for is_durable in [false, true] {
        for text in &texts {
            peer.send(with(direct("me", "me", text), json!({"durable": is_durable}))).await;
        }
        for text in &texts {
            assert_eq!(peer.next(DIRECT).await["text"], text.as_str());
        }
    }
}

#[tokio::test]
async fn a_file_lasts_while_a_durable_message_that_names_it_is_pending() {
    let bed = Bed::start(1, "--file-life 4s").await;
    let (node, mut peer) = (&bed.nodes[0], bed.agent(0, "me").await);
    let (live, pending) = (upload(node, "live").await, upload(node, "pending").await);
    peer.call(direct("me", "me", live["url"].as_str().unwrap())).await;
    let sent = peer.call(durable("me", "me", pending["url"].as_str().unwrap())).await;
    // A socket that reads nothing for this long would be closed.
    drop(peer);
    outlive_files(node).await;
    until_gone(&live).await;
    assert_eq!(download(by_url(&pending["url"])).await, b"pending");
    let confirm = json!({"type": "a2a.message.ack", "target": "me", "messageId": sent["messageId"]});
    bed.peer(0).await.call(confirm).await;
    until_gone(&pending).await;
    until_nothing_is_stored(&bed).await;
}

#[tokio::test]
async fn a_file_goes_with_the_last_task_that_names_it() {
    let node = dev("--file-life 4s --retention 1s --ping-interval 5m").await;
    let mut peer = Peer::connect(&node, Some(TOKEN), false).await;
    peer.start("w").await;
    let file = upload(&node, "input").await;
    let url = file["url"].as_str().unwrap();
    let (first, second) = (peer.call(task("w", url)).await, peer.call(task("w", url)).await);
    peer.call(about(FINISH, &first, json!({}))).await;
    outlive_files(&node).await;
    assert_eq!(download(by_url(&file["url"])).await, b"input");
    peer.call(about(FINISH, &second, json!({}))).await;
    peer.catch_up().await;
    drop(peer);
    until_gone(&file).await;
}

#[tokio::test]
async fn the_quota_holds_across_nodes_and_parallel_uploads() {
    let bed = Bed::start(2, &format!("--quota-file-bytes {}", 10 * MIB)).await;
    let (node, bytes) = (&bed.nodes[0], binary(3 * MIB));
    assert_eq!(status_line(begin_upload(node, (5 << 30) + 1, &[]).await).await, "HTTP/1.1 413");
    assert_eq!(status_line(begin_upload(node, 11 << 20, &[]).await).await, "HTTP/1.1 429");
    let (refused, refusal) = fetch(post(node, TOKEN, "a", chunked(&binary(11 * MIB)))).await;
    assert_eq!((refused, &refusal["code"]), (429, &json!("quota_exceeded")));
    until_nothing_is_stored(&bed).await;

    let answers = join_all((0..8).map(|number| fetch(post(&bed.nodes[number % 2], TOKEN, "a", bytes.clone())))).await;
    assert!(answers.iter().all(|(status, _)| [200, 429].contains(status)), "{answers:?}");
    let mut files: Vec<_> = answers.into_iter().filter(|(status, _)| *status == 200).map(|(_, file)| file).collect();
    assert!((1..=3).contains(&files.len()), "{} were stored", files.len());
    while files.len() < 3 {
        files.push(upload(node, bytes.clone()).await);
    }
    assert_eq!(status(post(node, TOKEN, "a", bytes.clone())).await, 429);
    assert_eq!(status(post(node, OTHER, "a", bytes.clone())).await, 200);
    assert_eq!(status(by_id(&bed.nodes[1], "DELETE", &files[0], TOKEN)).await, 200);
    upload(node, bytes.clone()).await;
    run(bed.admin(&format!("quota user user-001 --file-bytes {}", 20 * MIB))).await;
    eventually("its own quota holds", async || status(post(node, TOKEN, "a", bytes.clone())).await == 200).await;
}

#[tokio::test]
async fn an_upload_that_is_cut_off_or_stalls_or_loses_its_node_leaves_nothing_behind() {
    let mut bed = Bed::start(2, &format!("--file-timeout 5s --quota-file-bytes {}", 8 * MIB)).await;
    for fault in ["cut", "stall", "kill"] {
        let stream = begin_upload(&bed.nodes[1], 8 << 20, &binary(3 * MIB)).await;
        eventually("some of it is stored", async || stored(&bed, "a2a_file_pieces").await > 0).await;
        match fault {
            "cut" => drop(stream),
            "stall" => assert_eq!(status_line(stream).await, "HTTP/1.1 400"),
            _ => bed.nodes[1].kill(),
        }
        until_nothing_is_stored(&bed).await;
    }
    upload(&bed.nodes[0], binary(8 * MIB)).await;
}

#[tokio::test]
async fn text_files_are_inspected_across_their_pieces_and_others_are_untouched() {
    const CARD: &str = "4111 1111 1111 1111";
    let bed = Bed::start(1, "").await;
    let node = &bed.nodes[0];
    let rules = "rules: [{detect: cards, action: redact}, {name: codename, pattern: falcon, action: block}]";
    bed.set_rules("inspection", rules).await;
    eventually("the rules hold", async || status(post(node, TOKEN, "a", "a falcon")).await == 403).await;

    // Wherever a block ends, it is most likely within a match or a character.
    let text = format!("{CARD} ñ€ ").repeat(100_000);
    let (file, redacted) = (upload(node, chunked(text.as_bytes())).await, text.replace(CARD, "[redacted: cards]"));
    assert_has(&file, json!({"size": redacted.len(), "sha256": hex::encode(Sha256::digest(&redacted))}));
    assert!(download(by_url(&file["url"])).await == redacted.as_bytes());
    let (refused, refusal) = fetch(post(node, TOKEN, "a", format!("{} falcon", "word ".repeat(500_000)))).await;
    assert_eq!((refused, &refusal["code"]), (403, &json!("blocked")));

    let mixed = [binary(100), format!(" {CARD} falcon ").into_bytes()].concat();
    assert_eq!(download(by_url(&upload(node, mixed.clone()).await["url"])).await, mixed);
    bed.audited(json!({"action": "inspect.file", "outcome": "redacted", "detail": "cards"})).await;
}

#[tokio::test]
async fn a_large_file_passes_through_a_node_whose_memory_stays_flat() {
    const BLOCKS: usize = 256;
    let node = dev("").await;
    let peak_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", node.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<usize>().unwrap()
    };
    let (before, block, patience) = (peak_kib(), Bytes::from(binary(MIB)), Duration::from_mins(5));
    let blocks = std::iter::repeat_n(block, BLOCKS).map(Ok::<_, std::io::Error>);
    let file = fetch(post(&node, TOKEN, "a", Body::wrap_stream(stream::iter(blocks))).timeout(patience)).await.1;
    assert_eq!(file["size"], BLOCKS * MIB, "{file}");
    let (mut answer, mut digest) = (by_url(&file["url"]).timeout(patience).send().await.unwrap(), Sha256::new());
    while let Some(chunk) = answer.chunk().await.unwrap() {
        digest.update(&chunk);
    }
    assert_eq!(file["sha256"], hex::encode(digest.finalize()));
    let grown_mib = peak_kib().saturating_sub(before) >> 10;
    assert!(grown_mib < 80, "it grew by {grown_mib} MiB");
}
