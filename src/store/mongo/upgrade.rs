//! From format 1 to format 2, in place.

use async_trait::async_trait;
use bson::{doc, raw::cstr, rawdoc};
use futures_util::TryStreamExt;
use mongodb::{IndexModel, options::IndexOptions};
use serde::Deserialize;

use super::{
    MongoStore,
    tasks::{changing_fields, ids_after},
};
use crate::{
    model::{Result, TaskId},
    store::{EVENT_PAGE, FORMAT, Format1Task, PageBudget, TaskRow, Upgrades},
};

const FORMAT_1_INDEXES: [&str; 2] = ["open_1_waiting_1__id_1", "owedTo_1"];

#[async_trait]
impl Upgrades for MongoStore {
    async fn is_upgraded(&self) -> Result<bool> {
        let upgraded = doc! {"_id": "format", "version": FORMAT, "upgrading": null};
        self.run(|db| async move { Ok(db.meta.find_one(upgraded).await?.is_some()) }).await
    }

    async fn begin_upgrade(&self) -> Result<()> {
        let (old, change) =
            (doc! {"_id": "format", "version": 1}, doc! {"$set": {"version": FORMAT, "upgrading": true}});
        self.run(|db| async move { db.meta.update_one(old, change).await.map(drop) }).await
    }

    async fn format_1_tasks(&self, after: Option<&TaskId>) -> Result<Vec<Format1Task>> {
        #[derive(Deserialize)]
        struct Row {
            json: String,
            summary: String,
        }
        let (filter, (count, bytes)) = (doc! {"_id": ids_after(after), "json": {"$exists": true}}, EVENT_PAGE);
        self.run(|db| async move {
            let (tasks, mut page, mut budget) = (db.tasks.clone_with_type::<Row>(), Vec::new(), PageBudget::new(bytes));
            let mut rows = tasks.find(filter).sort(doc! {"_id": 1}).limit(count as i64).await?;
            while let Some(Row { json, summary }) = rows.try_next().await?
                && budget.fits(json.len())
            {
                page.push(Format1Task { record: json, summary });
            }
            Ok(page)
        })
        .await
    }

    async fn replace_format_1_tasks(&self, rows: Vec<TaskRow>) -> Result<()> {
        let replace = |row: &TaskRow| {
            let (set, mut unset) = changing_fields(row);
            for field in
                [cstr!("json"), cstr!("summary"), cstr!("brief"), cstr!("open"), cstr!("waiting"), cstr!("holder")]
            {
                unset.append(field, 1);
            }
            rawdoc! {"q": {"_id": row.id.as_str(), "json": {"$exists": true}}, "u": {"$set": set, "$unset": unset}}
        };
        let updates: Vec<_> = rows.iter().map(replace).collect();
        self.run(|db| async move { db.write("update", &db.tasks, updates).await.map(drop) }).await
    }

    async fn finish_upgrade(&self) -> Result<()> {
        self.run(|db| async move {
            // A format 1 node that was only paused must store no more tasks. MongoDB refuses a text in a field that is
            // indexed as a shape, and unlike a validator an index needs no more rights than a node has.
            let options = IndexOptions::builder().name("refuses_format_1".to_owned()).build();
            db.tasks
                .create_index(IndexModel::builder().keys(doc! {"json": "2dsphere"}).options(options).build())
                .await?;
            for index in FORMAT_1_INDEXES {
                // Another node may have dropped it, and one that stays does no harm.
                _ = db.tasks.drop_index(index).await;
            }
            db.meta.update_one(doc! {"_id": "format"}, doc! {"$unset": {"upgrading": 1}}).await.map(drop)
        })
        .await
    }
}
