//! An S3 bucket, on SeaweedFS.

use std::time::Duration;

use anyhow::Result;

use crate::{Launch, Process, free_port, process::is_a_process};

const NAME: &str = "files";
const PREFIX: &str = "router";
const IDENTITIES: &str = r#"{"identities": [{
    "name": "test", "credentials": [{"accessKey": "test", "secretKey": "test-secret"}],
    "actions": ["Admin", "Read", "Write", "List"]
}]}"#;
/// Each has a port for HTTP and one for gRPC.
const SERVERS: [&str; 4] = ["master", "volume", "filer", "s3"];

pub struct Bucket {
    process: Process,
    http: reqwest::Client,
    /// In the order of [`SERVERS`].
    ports: [u16; 4],
    grpc_ports: [u16; 4],
}

is_a_process!(Bucket);

impl Bucket {
    pub async fn start() -> Result<Self> {
        let (ports, grpc_ports) = (SERVERS.map(|_| free_port()), SERVERS.map(|_| free_port()));
        let mut launch = Launch::new("weed")
            .args("server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false")
            .args("-master.volumeSizeLimitMB=64 -volume.max=16 -volume.minFreeSpace=0")
            .args("-filer -filer.localSocket=filer.sock -s3 -s3.localSocket=s3.sock -s3.port.iceberg=0")
            .args("-s3.config=s3.json")
            .file("s3.json", IDENTITIES);
        for ((server, port), grpc) in SERVERS.iter().zip(ports).zip(grpc_ports) {
            launch = launch.args(&format!("-{server}.port={port} -{server}.port.grpc={grpc}"));
        }
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(10)).build()?;
        let mut bucket = Self { process: launch.spawn()?, http: http.clone(), ports, grpc_ports };
        let endpoint = bucket.endpoint();
        bucket.process.until(|| async { http.get(&endpoint).send().await.is_ok() }).await?;
        // The filer needs no signature, and each folder of its `/buckets` is a bucket.
        http.post(bucket.filer_url("")).send().await?.error_for_status()?;
        Ok(bucket)
    }

    /// Makes a router keep its files here. It gets a key, so it never looks for one elsewhere.
    pub fn used_by(&self, router: Launch) -> Launch {
        router
            .env("A2A_FILES_URL", format!("s3://{NAME}/{PREFIX}"))
            .env("AWS_ENDPOINT_URL", self.endpoint())
            .env("AWS_ALLOW_HTTP", "true")
            .env("AWS_ACCESS_KEY_ID", "test")
            .env("AWS_SECRET_ACCESS_KEY", "test-secret")
    }

    /// Whether it has any of the content of the file with this id.
    pub async fn holds(&self, file: &str) -> Result<bool> {
        let request = self.http.get(self.filer_url(&format!("{PREFIX}/{file}/"))).header("accept", "application/json");
        Ok(request.send().await?.text().await?.contains("FullPath"))
    }

    fn endpoint(&self) -> String {
        let [.., s3] = self.ports;
        format!("http://127.0.0.1:{s3}")
    }

    fn filer_url(&self, path: &str) -> String {
        let [_, _, filer, _] = self.ports;
        format!("http://127.0.0.1:{filer}/buckets/{NAME}/{path}")
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        self.process.kill();
        // No flag moves these into its folder.
        for (server, port) in SERVERS.iter().zip(self.grpc_ports) {
            _ = std::fs::remove_file(format!("/tmp/seaweedfs-{server}-grpc-{port}.sock"));
        }
    }
}
