//! Files' pieces in an S3-compatible bucket, each as the object `PREFIX/FILE/NUMBER`.
//!
//! A multipart upload would give one object, but what a killed node had sent of it could not be listed or deleted.

use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::{
    ObjectStore, ObjectStoreExt, PutPayload, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path,
};
use url::Url;

use crate::model::{Error, Result};

const RETRIES: usize = 3;
const RETRY_PERIOD: Duration = Duration::from_secs(15);

pub struct Bucket {
    client: AmazonS3,
    prefix: Path,
}

impl Bucket {
    /// `url` is `s3://BUCKET/PREFIX`. The endpoint and the credentials come from the `AWS_*` variables.
    pub async fn open(url: &Url) -> anyhow::Result<Self> {
        let name = url.host_str().context("it names no bucket")?;
        let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_PERIOD, ..RetryConfig::default() };
        let client = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retry).build()?;
        let bucket = Self { client, prefix: Path::from_url_path(url.path())? };
        // A wrong name or key shows now, and not at the first upload.
        let listed = bucket.client.list(Some(&bucket.folder("check"))).try_next().await;
        listed.map_err(|error| anyhow!(describe(&error)))?;
        Ok(bucket)
    }

    fn folder(&self, file: &str) -> Path {
        self.prefix.clone().join(file)
    }

    fn object(&self, file: &str, number: u32) -> Path {
        self.folder(file).join(format!("{number:06}"))
    }

    pub(super) async fn put_piece(&self, file: &str, number: u32, bytes: Vec<u8>) -> Result<()> {
        let (object, payload) = (self.object(file, number), PutPayload::from(bytes));
        self.client.put(&object, payload).await.map(drop).map_err(failed)
    }

    pub(super) async fn piece(&self, file: &str, number: u32) -> Result<Option<Bytes>> {
        let object = self.object(file, number);
        match self.client.get(&object).await {
            Ok(found) => found.bytes().await.map(Some).map_err(failed),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(failed(error)),
        }
    }

    pub(super) async fn delete_pieces(&self, file: &str) -> Result<()> {
        let objects = self.client.list(Some(&self.folder(file))).map_ok(|object| object.location).boxed();
        let mut deleted = self.client.delete_stream(objects);
        while deleted.try_next().await.map_err(failed)?.is_some() {}
        Ok(())
    }
}

/// One line, with the deepest cause, which the library's own message leaves out.
fn describe(error: &object_store::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| (*cause).source());
    let (said, deepest) = (error.to_string(), causes.last().map(ToString::to_string).unwrap_or_default());
    let whole = if said.contains(&deepest) { said } else { format!("{said}: {deepest}") };
    whole.replace(['\r', '\n'], " ")
}

fn failed(error: object_store::Error) -> Error {
    tracing::warn!("a call to the files' bucket failed: {}", describe(&error));
    Error::unavailable("the files' bucket is unavailable; try again")
}
