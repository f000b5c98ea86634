//! The format version and the indexes.

use bson::{Document, doc};
use mongodb::{
    Collection, IndexModel,
    error::ErrorKind,
    options::{ClusteredIndex, IndexOptions, ReturnDocument},
};

use super::{BEAT_LIFE, Collections, users::TOKEN_FIELDS};
use crate::store::{FORMAT, check_format};

/// NamespaceExists, IndexOptionsConflict and IndexKeySpecsConflict.
const EXISTS: [i32; 3] = [48, 85, 86];

pub async fn prepare(db: &Collections) -> anyhow::Result<()> {
    let stamp = db.meta.find_one_and_update(doc! {"_id": "format"}, doc! {"$setOnInsert": {"version": FORMAT}});
    let stamp = stamp.upsert(true).return_document(ReturnDocument::After).await?.unwrap_or_default();
    check_format(bson::deserialize_from_bson(stamp.get("version").cloned().unwrap_or_default())?)?;

    // The users may be another application's too, with indexes of its own on these fields.
    for field in TOKEN_FIELDS.into_iter().chain(["a2aTokens.hash", "userId"]) {
        allow_existing(create(&db.users, [sparse(field)]).await)?;
    }
    // Stored in the order of its `_id`, a document costs one index entry less to add and to delete.
    for name in [db.mail.name(), db.segments.name()] {
        allow_existing(db.database.create_collection(name).clustered_index(ClusteredIndex::default()).await)?;
    }
    let key = || index(doc! {"key": 1}, IndexOptions::builder().unique(true).sparse(true).build());
    let pending = where_set("mailbox", doc! {"mailbox": 1, "_id": 1});
    let [queue, owed] = ["queue", "owedTo"].map(|field| where_set(field, doc! {field: 1, "_id": 1}));
    let plain = |keys| index(keys, IndexOptions::default());
    create(&db.mail, [pending, key(), sparse("keyUntil"), sparse("keepUntil")]).await?;
    create(&db.tasks, [queue, key(), sparse("keyUntil"), owed, plain(doc! {"due": 1})]).await?;
    let newest = plain(doc! {"listing": 1, "statusAt": -1, "_id": -1, "state": 1});
    create(&db.tasks, [newest, plain(doc! {"context": 1}), plain(doc! {"caller": 1, "_id": -1}), sparse("courier")])
        .await?;
    create(&db.segments, [sparse("checkAt")]).await?;
    create(&db.contexts, [plain(doc! {"agent": 1})]).await?;
    super::files::create_indexes(db).await?;
    create(&db.nodes, [index(doc! {"at": 1}, IndexOptions::builder().expire_after(BEAT_LIFE).build())]).await?;
    Ok(())
}

fn allow_existing(created: mongodb::error::Result<()>) -> mongodb::error::Result<()> {
    match created {
        Err(error) if matches!(&*error.kind, ErrorKind::Command(refusal) if EXISTS.contains(&refusal.code)) => Ok(()),
        created => created,
    }
}

async fn create(
    on: &Collection<Document>,
    indexes: impl IntoIterator<Item = IndexModel>,
) -> mongodb::error::Result<()> {
    on.create_indexes(indexes).await.map(drop)
}

fn index(keys: Document, options: IndexOptions) -> IndexModel {
    IndexModel::builder().keys(keys).options(options).build()
}

fn sparse(field: &str) -> IndexModel {
    index(doc! {field: 1}, IndexOptions::builder().sparse(true).build())
}

fn where_set(field: &str, keys: Document) -> IndexModel {
    index(keys, IndexOptions::builder().partial_filter_expression(doc! {field: {"$exists": true}}).build())
}
