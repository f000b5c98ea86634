//! Files, their uses and their pieces. The pieces of one file are one range of `_id`.

use async_trait::async_trait;
use bson::{Binary, Document, doc, rawdoc, spec::BinarySubtype};
use futures_util::TryStreamExt;
use mongodb::{Collection, IndexModel, options::FindOptions};
use serde::{Deserialize, de::DeserializeOwned};
use serde_with::{As, DisplayFromStr};

use super::{Collections, MongoStore, any_of};
use crate::{
    model::{
        Result, Timestamp, UserId,
        file::{FileChange, FileRecord, FileState, FileUsage, FileUse, Location},
    },
    store::files::{PIECES_DELETED_AT_ONCE, StoredFiles},
};

const FILES: &str = "a2a_files";
const USES: &str = "a2a_file_uses";
const PIECES: &str = "a2a_file_pieces";

#[derive(Deserialize)]
struct FileRow {
    #[serde(rename = "_id")]
    id: String,
    secret: String,
    owner: UserId,
    name: String,
    #[serde(deserialize_with = "As::<DisplayFromStr>::deserialize")]
    location: Location,
    #[serde(deserialize_with = "As::<DisplayFromStr>::deserialize")]
    state: FileState,
    charged: i64,
    size: i64,
    sha256: String,
    due: i64,
}

#[derive(Deserialize)]
struct UseRow {
    file: String,
    holder: String,
    users: (UserId, UserId),
    until: i64,
}

#[derive(Deserialize)]
struct UsageRow {
    files: i64,
    bytes: i64,
}

#[derive(Deserialize)]
struct PieceRow {
    bytes: Binary,
}

#[derive(Deserialize)]
struct KeyRow {
    #[serde(rename = "_id")]
    key: String,
}

impl From<FileRow> for FileRecord {
    fn from(FileRow { id, secret, owner, name, location, state, charged, size, sha256, due }: FileRow) -> Self {
        let (charged, size, due) = (charged.unsigned_abs(), size.unsigned_abs(), Timestamp(due));
        Self { id, secret, owner, name, location, state, charged, size, sha256, due }
    }
}

impl From<UseRow> for FileUse {
    fn from(UseRow { file, holder, users, until }: UseRow) -> Self {
        Self { file, holder, users: [users.0, users.1], until: Timestamp(until) }
    }
}

fn collection(db: &Collections, name: &str) -> Collection<Document> {
    db.database.collection(name)
}

pub(super) async fn create_indexes(db: &Collections) -> mongodb::error::Result<()> {
    let index = |keys: Document| IndexModel::builder().keys(keys).build();
    collection(db, FILES).create_indexes([doc! {"owner": 1, "charged": 1}, doc! {"due": 1}].map(index)).await?;
    collection(db, USES).create_indexes([doc! {"file": 1, "users": 1}, doc! {"holder": 1}].map(index)).await?;
    Ok(())
}

fn use_key(file_use: &FileUse) -> String {
    format!("{}/{}", file_use.file, file_use.holder)
}

fn piece_key(file: &str, number: u32) -> String {
    format!("{file}/{number:06}")
}

impl MongoStore {
    async fn find_file_rows<T: DeserializeOwned + Send + Sync + 'static>(
        &self,
        name: &'static str,
        filter: Document,
        options: FindOptions,
    ) -> Result<Vec<T>> {
        self.run(|db| async move {
            let rows = db.database.collection::<T>(name);
            rows.find(filter).with_options(options).await?.try_collect().await
        })
        .await
    }

    async fn delete_file_rows(&self, name: &'static str, filter: Document) -> Result<()> {
        self.run(|db| async move { collection(&db, name).delete_many(filter).await.map(drop) }).await
    }
}

#[async_trait]
impl StoredFiles for MongoStore {
    async fn add_file(&self, file: &FileRecord) -> Result<bool> {
        let row = rawdoc! {
            "_id": file.id.as_str(),
            "secret": file.secret.as_str(),
            "owner": file.owner.as_str(),
            "name": file.name.as_str(),
            "location": file.location.name(),
            "state": file.state.name(),
            "charged": file.charged.cast_signed(),
            "size": file.size.cast_signed(),
            "sha256": file.sha256.as_str(),
            "due": file.due.0,
        };
        self.run(|db| async move { Ok(db.write_each("insert", &collection(&db, FILES), vec![row]).await? == [true]) })
            .await
    }

    async fn files(&self, ids: &[String]) -> Result<Vec<FileRecord>> {
        let rows: Vec<FileRow> = self.find_file_rows(FILES, doc! {"_id": any_of(ids)}, FindOptions::default()).await?;
        Ok(rows.into_iter().map(FileRecord::from).collect())
    }

    async fn due_files(&self, by: Timestamp, limit: usize) -> Result<Vec<FileRecord>> {
        let options = FindOptions::builder().sort(doc! {"due": 1}).limit(limit as i64).build();
        let rows: Vec<FileRow> = self.find_file_rows(FILES, doc! {"due": {"$lte": by.0}}, options).await?;
        Ok(rows.into_iter().map(FileRecord::from).collect())
    }

    async fn change_file(
        &self,
        id: &str,
        state: FileState,
        due: Option<Timestamp>,
        change: FileChange,
    ) -> Result<bool> {
        let mut filter = doc! {"_id": id, "state": state.name()};
        if let Some(due) = due {
            filter.insert("due", due.0);
        }
        let fields = doc! {
            "state": change.state.map(FileState::name),
            "charged": change.charged.map(u64::cast_signed),
            "size": change.size.map(u64::cast_signed),
            "sha256": change.sha256,
            "due": change.due.map(|due| due.0),
        };
        let given: Document = fields.into_iter().filter(|(_, value)| value.as_null().is_none()).collect();
        let update = doc! {"$set": given};
        self.run(|db| async move { Ok(collection(&db, FILES).update_one(filter, update).await?.matched_count == 1) })
            .await
    }

    async fn remove_file(&self, id: &str) -> Result<()> {
        self.delete_file_rows(USES, doc! {"file": id}).await?;
        self.delete_file_rows(FILES, doc! {"_id": id}).await
    }

    async fn file_usage(&self, owner: &UserId) -> Result<FileUsage> {
        let steps = [
            doc! {"$match": {"owner": owner.as_str(), "charged": {"$gt": 0}}},
            doc! {"$group": {"_id": null, "files": {"$sum": 1_i64}, "bytes": {"$sum": "$charged"}}},
        ];
        self.run(|db| async move {
            let mut totals: Vec<Document> = collection(&db, FILES).aggregate(steps).await?.try_collect().await?;
            let Some(total) = totals.pop() else { return Ok(FileUsage::default()) };
            let UsageRow { files, bytes } = bson::deserialize_from_document::<UsageRow>(total)?;
            Ok(FileUsage { files: files.unsigned_abs(), bytes: bytes.unsigned_abs() })
        })
        .await
    }

    async fn put_file_use(&self, file_use: &FileUse) -> Result<()> {
        let FileUse { file, holder, users, until } = file_use;
        let users: Vec<&str> = users.iter().map(UserId::as_str).collect();
        let row = doc! {"file": file.as_str(), "holder": holder.as_str(), "users": users, "until": until.0};
        let (filter, update) = (doc! {"_id": use_key(file_use)}, doc! {"$set": row});
        self.run(|db| async move { collection(&db, USES).update_one(filter, update).upsert(true).await.map(drop) })
            .await
    }

    async fn file_uses(&self, file: &str, user: Option<&UserId>, limit: usize) -> Result<Vec<FileUse>> {
        let mut filter = doc! {"file": file};
        if let Some(user) = user {
            filter.insert("users", user.as_str());
        }
        let options = FindOptions::builder().limit(limit as i64).build();
        let rows: Vec<UseRow> = self.find_file_rows(USES, filter, options).await?;
        Ok(rows.into_iter().map(FileUse::from).collect())
    }

    async fn remove_file_use(&self, file_use: &FileUse) -> Result<()> {
        self.delete_file_rows(USES, doc! {"_id": use_key(file_use), "until": file_use.until.0}).await
    }

    async fn remove_file_holders(&self, holders: &[String]) -> Result<Vec<String>> {
        let filter = doc! {"holder": any_of(holders)};
        let rows: Vec<UseRow> = self.find_file_rows(USES, filter.clone(), FindOptions::default()).await?;
        if !rows.is_empty() {
            self.delete_file_rows(USES, filter).await?;
        }
        Ok(rows.into_iter().map(|row| row.file).collect())
    }

    async fn put_piece(&self, file: &str, number: u32, bytes: Vec<u8>) -> Result<()> {
        let row = rawdoc! {"_id": piece_key(file, number), "bytes": Binary { subtype: BinarySubtype::Generic, bytes }};
        self.run(|db| async move { db.write_each("insert", &collection(&db, PIECES), vec![row]).await.map(drop) }).await
    }

    async fn piece(&self, file: &str, number: u32) -> Result<Option<Vec<u8>>> {
        let filter = doc! {"_id": piece_key(file, number)};
        let mut rows: Vec<PieceRow> = self.find_file_rows(PIECES, filter, FindOptions::default()).await?;
        Ok(rows.pop().map(|row| row.bytes.bytes))
    }

    async fn delete_some_pieces(&self, file: &str) -> Result<bool> {
        // `0` follows `/`.
        let filter = doc! {"_id": {"$gt": format!("{file}/"), "$lt": format!("{file}0")}};
        let options = FindOptions::builder().projection(doc! {"_id": 1}).limit(PIECES_DELETED_AT_ONCE).build();
        let rows: Vec<KeyRow> = self.find_file_rows(PIECES, filter, options).await?;
        let keys: Vec<String> = rows.into_iter().map(|row| row.key).collect();
        if !keys.is_empty() {
            self.delete_file_rows(PIECES, doc! {"_id": any_of(&keys)}).await?;
        }
        Ok(!keys.is_empty())
    }
}
