//! Records and blobs. The records of one kind are one range of `_id`.

use async_trait::async_trait;
use bson::{Binary, Document, doc, rawdoc, spec::BinarySubtype};
use futures_util::TryStreamExt;
use mongodb::options::FindOptions;
use serde::Deserialize;

use super::{MongoStore, any_of, find_all};
use crate::{
    model::Result,
    store::{Record, Records},
};

#[derive(Deserialize)]
struct Row {
    #[serde(rename = "_id")]
    key: String,
    stamp: i64,
    #[serde(default)]
    json: String,
}

/// Keeps a deletion within the time that a call may take.
const DELETED_AT_ONCE: i64 = 2000;

fn page(direction: i32, limit: i64) -> FindOptions {
    FindOptions::builder().sort(doc! {"_id": direction}).limit(limit).build()
}

fn without_json(mut options: FindOptions) -> FindOptions {
    options.projection = Some(doc! {"json": 0});
    options
}

fn ids_after(kind: &str, after: &str) -> Document {
    // `0` follows `/`.
    doc! {"$gt": format!("{kind}/{after}"), "$lt": format!("{kind}0")}
}

fn ids_before(kind: &str, before: &str) -> Document {
    doc! {"$gt": format!("{kind}/"), "$lt": format!("{kind}/{before}")}
}

impl MongoStore {
    async fn find_records(&self, kind: &str, keys: Document, options: FindOptions) -> Result<Vec<Record>> {
        let rows: Vec<Row> = self
            .run(|db| async move {
                let records = db.records.clone_with_type();
                records.find(doc! {"_id": keys}).with_options(options).await?.try_collect().await
            })
            .await?;
        let record = |Row { key, stamp, json }| Record { id: key[kind.len() + 1..].to_owned(), stamp, json };
        Ok(rows.into_iter().map(record).collect())
    }
}

#[async_trait]
impl Records for MongoStore {
    async fn swap_record(&self, kind: &str, id: &str, old: Option<i64>, new: Option<(i64, String)>) -> Result<bool> {
        let key = format!("{kind}/{id}");
        self.run(|db| async move {
            let (filter, fields) = (doc! {"_id": &key, "stamp": old}, |(stamp, json): (i64, String)| {
                rawdoc! {"_id": key.as_str(), "stamp": stamp, "json": json}
            });
            let records = db.records.clone_with_type::<bson::RawDocumentBuf>();
            Ok(match (old, new.map(fields)) {
                (None, Some(new)) => db.write_each("insert", &db.records, vec![new]).await? == [true],
                (Some(_), Some(new)) => records.replace_one(filter, new).await?.matched_count == 1,
                (_, None) => records.delete_one(filter).await?.deleted_count == 1,
            })
        })
        .await
    }

    async fn records(&self, kind: &str, ids: &[String]) -> Result<Vec<Record>> {
        self.find_records(
            kind,
            any_of(&ids.iter().map(|id| format!("{kind}/{id}")).collect::<Vec<_>>()),
            FindOptions::default(),
        )
        .await
    }

    async fn records_after(&self, kind: &str, after: &str, limit: usize) -> Result<Vec<Record>> {
        self.find_records(kind, ids_after(kind, after), page(1, limit as i64)).await
    }

    async fn records_before(&self, kind: &str, before: &str, limit: usize) -> Result<Vec<Record>> {
        self.find_records(kind, ids_before(kind, before), page(-1, limit as i64)).await
    }

    async fn delete_records_before(&self, kind: &str, before: &str) -> Result<()> {
        loop {
            let oldest =
                self.find_records(kind, ids_before(kind, before), without_json(page(1, DELETED_AT_ONCE))).await?;
            let Some(last) = oldest.last() else { return Ok(()) };
            let filter = doc! {"_id": {"$gt": format!("{kind}/"), "$lte": format!("{kind}/{}", last.id)}};
            self.run(|db| async move { db.records.delete_many(filter).await }).await?;
        }
    }

    async fn stamps(&self, kind: &str) -> Result<Vec<(String, i64)>> {
        let records = self.find_records(kind, ids_after(kind, ""), without_json(FindOptions::default())).await?;
        Ok(records.into_iter().map(|record| (record.id, record.stamp)).collect())
    }

    async fn put_blobs(&self, blobs: Vec<(String, Vec<u8>)>) -> Result<()> {
        let document = |(key, bytes)| rawdoc! {"_id": key, "bytes": Binary { subtype: BinarySubtype::Generic, bytes }};
        let documents = blobs.into_iter().map(document).collect();
        self.run(|db| async move { db.write_each("insert", &db.blobs, documents).await.map(drop) }).await
    }

    async fn blobs(&self, keys: &[String]) -> Result<Vec<(String, Vec<u8>)>> {
        #[derive(Deserialize)]
        struct Blob {
            #[serde(rename = "_id")]
            key: String,
            bytes: Binary,
        }
        let filter = doc! {"_id": any_of(keys)};
        let blobs: Vec<Blob> = self.run(|db| async move { find_all(&db.blobs, filter).await }).await?;
        Ok(blobs.into_iter().map(|blob| (blob.key, blob.bytes.bytes)).collect())
    }

    async fn delete_blobs(&self, keys: &[String]) -> Result<()> {
        let filter = doc! {"_id": any_of(keys)};
        self.run(|db| async move { db.blobs.delete_many(filter).await.map(drop) }).await
    }
}
