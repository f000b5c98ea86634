//! Files that tasks carry: `maxFrameBytes`, `send --file` and `--output`.

use base64::{Engine, prelude::BASE64_STANDARD};
use testbed::Node;
use tokio_tungstenite::connect_async;

use crate::{
    files::{MIB, binary, by_id, by_url, download, status, upload},
    harness::{
        programs::{cli, output, run},
        *,
    },
    tasks::chunk,
};

fn socket_url(node: &Node, max_frame_bytes: &str) -> String {
    format!("ws://127.0.0.1:{}/ws/a2a?state=off&maxFrameBytes={max_frame_bytes}", node.port)
}

/// An agent whose socket takes frames of up to `max_frame_bytes`.
async fn limited_agent(node: &Node, id: &str, max_frame_bytes: usize) -> Peer {
    let mut peer = Peer::on(connect_async(socket_url(node, &max_frame_bytes.to_string())).await.unwrap().0);
    peer.call(json!({"type": "auth", "token": TOKEN})).await;
    peer.start(id).await;
    peer
}

/// The text of these parts, whether it is in them or at their URLs.
async fn text_of(parts: &Value) -> String {
    let mut all = String::new();
    for part in parts.as_array().into_iter().flatten() {
        match part["text"].as_str() {
            Some(text) => all.push_str(text),
            None => all.push_str(std::str::from_utf8(&download(by_url(&part["url"])).await).unwrap()),
        }
    }
    all
}

#[tokio::test]
async fn a_caller_that_states_its_largest_frame_gets_urls_for_the_rest() {
    let bed = Bed::start(2, "--quota-file-bytes 0").await;
    let (mut worker, mut caller) = (bed.agent(0, "w").await, limited_agent(&bed.nodes[1], "c", MIB).await);
    caller.call_with_retry(with(task("w", "write"), json!({"from": "c"}))).await;
    let given = worker.next(START).await;
    let texts = ["a", "b", "c", "d"].map(|letter| letter.repeat(5 * MIB));
    let write = async {
        for text in &texts {
            worker.call(chunk(&given, text)).await;
        }
        worker.call(about(FINISH, &given, json!({}))).await;
    };
    let ((), end) = tokio::join!(write, caller.next(FINISH));
    let (whole, mut streamed) = (texts.concat(), String::new());
    for frame in caller.unread.iter().chain([&end]) {
        assert!(frame.to_string().len() <= MIB);
        if frame["append"] == false {
            streamed.clear();
        }
        streamed.push_str(&text_of(&frame["artifact"]["parts"]).await);
    }
    assert!(streamed == whole);
    assert!(text_of(&end["artifacts"][0]["parts"]).await == whole);
    assert!(end["result"].is_null() && download(by_url(&end["resultUrl"])).await == whole.as_bytes());

    let watching = caller.call(about(WATCH, &given, json!({}))).await;
    assert!(watching.to_string().len() <= MIB && text_of(&watching["task"]["artifacts"][0]["parts"]).await == whole);
}

#[tokio::test]
async fn an_agent_gets_a_large_part_as_a_url_and_a_frame_of_many_small_ones_as_one_url() {
    let node = dev("").await;
    let mut worker = limited_agent(&node, "w", 64 << 10).await;
    let send = async |parts: Value| {
        let mut request = crate::a2a::at_once("");
        request["message"]["parts"] = parts;
        crate::a2a::rpc(&node, "w", "SendMessage", request).await
    };
    let photo = binary(MIB);
    send(json!([{"text": "look"}, {"raw": BASE64_STANDARD.encode(&photo), "filename": "photo.png"}])).await;
    let given = worker.next(START).await;
    let moved = &given["message"]["parts"][1];
    assert_eq!((&given["task"], &moved["filename"]), (&json!("look"), &json!("photo.png")));
    assert!(download(by_url(&moved["url"])).await == photo);
    worker.call(about(FINISH, &given, json!({}))).await;

    let rows = Value::Array((0..5000).map(|row| json!({"data": {"row": row}})).collect());
    send(rows.clone()).await;
    let outline = worker.next(START).await;
    assert!(outline.to_string().len() <= 64 << 10);
    let whole: Value = serde_json::from_slice(&download(by_url(&outline["frameUrl"])).await).unwrap();
    assert!(whole["taskId"] == outline["taskId"] && whole["message"]["parts"] == rows);
}

#[tokio::test]
async fn a_largest_frame_that_is_no_number_or_too_small_is_refused() {
    let node = dev("").await;
    for wrong in ["1MB", "", "-1", "65535"] {
        let refusal = connect_async(socket_url(&node, wrong)).await.map(drop).unwrap_err();
        let tokio_tungstenite::tungstenite::Error::Http(answer) = refusal else { panic!("{refusal}") };
        assert_eq!(answer.status().as_u16(), 400, "{wrong}");
    }
}

#[tokio::test]
async fn send_uploads_what_is_large_and_output_saves_what_comes_back() {
    let (node, folder) = (dev("").await, tempfile::tempdir().unwrap());
    let mut worker = Peer::connect(&node, Some(TOKEN), false).await;
    worker.start("w").await;
    let (large, out) = ("line\n".repeat(2 * MIB), folder.path().display());
    std::fs::write(folder.path().join("report.pdf"), "mine").unwrap();
    let command = cli(&node, &format!("send w read --file small.txt --file large.txt --output {out}"));
    let send = command.file("small.txt", "hola").file("large.txt", &large).spawn().unwrap();
    let given = worker.next(START).await;
    let parts = &given["message"]["parts"];
    assert_has(&parts[1], json!({"raw": "aG9sYQ==", "filename": "small.txt"}));
    assert_has(&parts[2], json!({"raw": null, "filename": "large.txt", "mediaType": "text/plain"}));
    assert!(download(by_url(&parts[2]["url"])).await == large.as_bytes());

    for (text, append) in [("wrong", true), ("right", false), ("", true), (" answer", true)] {
        worker.call(with(chunk(&given, text), json!({"append": append}))).await;
    }
    let (report, elsewhere) = (upload(&node, binary(2 * MIB)).await, format!("{}/elsewhere", node.url()));
    let files = json!([
        {"url": report["url"], "filename": "report.pdf"},
        {"raw": "aG9sYQ==", "filename": "../note.txt"},
        {"url": elsewhere, "filename": "elsewhere"},
    ]);
    worker.call(about(UPDATE, &given, json!({"artifact": {"artifactId": "files", "parts": files}}))).await;
    worker.call(about(FINISH, &given, json!({}))).await;
    let printed = output(send).await;
    assert!(printed.contains("right answer\n") && printed.contains("Not saved"), "{printed}");
    run(cli(&node, &format!("task get {} --output {out}/again", given["taskId"].as_str().unwrap()))).await;

    let read = |name: &str| std::fs::read(folder.path().join(name)).unwrap();
    assert_eq!(read("report.pdf"), b"mine");
    for (place, report) in [("", "report-2.pdf"), ("again/", "report.pdf")] {
        assert_eq!(read(&format!("{place}answer.txt")), b"right answer");
        assert_eq!(read(&format!("{place}note.txt")), b"hola");
        assert!(read(&format!("{place}{report}")) == binary(2 * MIB));
    }
    assert!(!folder.path().join("elsewhere").exists());
}

#[tokio::test]
async fn send_says_why_an_upload_was_refused() {
    let node = dev("--quota-file-bytes 1000").await;
    let printed =
        programs::fail(cli(&node, "send w read --file large.txt").file("large.txt", "x".repeat(8 * MIB))).await;
    assert!(printed.contains("cannot attach large.txt") && printed.contains("may take 1000 bytes"), "{printed}");
}

#[tokio::test]
async fn a_url_that_is_streamed_in_pieces_names_its_file() {
    let bed = Bed::start(1, "").await;
    let (mut worker, mut caller) = (bed.agent(0, "w").await, Peer::connect(&bed.nodes[0], Some(OTHER), false).await);
    for width in [1, 5, 60] {
        let file = upload(&bed.nodes[0], binary(100)).await;
        caller.call(task("w", "draw")).await;
        let (given, text) =
            (worker.next(START).await, format!("Here it is: {}. Enjoy!", file["url"].as_str().unwrap()));
        for piece in text.as_bytes().chunks(width) {
            worker.request(chunk(&given, str::from_utf8(piece).unwrap())).await;
        }
        worker.call(about(FINISH, &given, json!({}))).await;
        assert_eq!(caller.next(FINISH).await["result"], text);
        assert_eq!(status(by_id(&bed.nodes[0], "GET", &file, OTHER)).await, 200, "in pieces of {width}");
    }
}

#[tokio::test]
async fn a_user_who_only_has_the_url_cannot_delete_the_file() {
    let bed = Bed::start(1, "").await;
    let (node, mut stranger) = (&bed.nodes[0], Peer::connect(&bed.nodes[0], Some(OTHER), false).await);
    let file = upload(node, binary(100)).await;
    stranger.start("own").await;
    stranger.call(task("own", file["url"].as_str().unwrap())).await;
    assert_eq!(status(by_id(node, "DELETE", &file, OTHER)).await, 403);

    bed.peer(0).await.call(task("own", file["url"].as_str().unwrap())).await;
    assert_eq!(status(by_id(node, "DELETE", &file, OTHER)).await, 200);
}
