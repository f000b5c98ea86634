//! One NATS server that syncs each message to a file stream, and then publishes it again to a subscriber.

use std::path::Path;

use anyhow::{Result, ensure};
use memchr::memmem;
use serde_json::json;
use testbed::{Process, TOKEN, free_port};
use tokio::time::timeout;

use crate::{
    nats,
    stopwatch::PATIENCE,
    traffic::{Target, Wire},
};

pub struct JetStream {
    pub server: Process,
    pub target: Target,
}

/// What is published here is stored, and then goes to the subject `subscriber`.
pub fn subject(subscriber: &str) -> String {
    format!("chunks.{subscriber}")
}

impl JetStream {
    pub async fn start(program: &Path) -> Result<Self> {
        let (port, storage) = (free_port(), r#"jetstream { store_dir: "data", sync_interval: always }"#);
        let mut server = nats::launch(program, port, None, storage).spawn()?;
        server.until_listening(port).await?;
        let target = Target::nats(vec![format!("ws://127.0.0.1:{port}")], TOKEN);
        let stream = json!({
            "name": "chunks", "subjects": [subject("*")], "storage": "file",
            "republish": {"src": subject("*"), "dest": "{{wildcard(1)}}"},
        });
        let mut wire = Wire::open(&target, &target.urls[0], vec!["admin".to_owned()], None, false).await?;
        wire.request("$JS.API.STREAM.CREATE.chunks", stream.to_string()).await?;
        wire.flush().await?;
        let answer = timeout(PATIENCE, wire.next_data()).await??;
        let is_created = memmem::find(&answer, br#""did_create":true"#).is_some();
        ensure!(is_created, "JetStream made no stream: {}", String::from_utf8_lossy(&answer));
        Ok(Self { server, target })
    }
}
