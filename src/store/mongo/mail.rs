//! Mailboxes: one document for each letter. A letter is pending for as long as it has `mailbox` and `frame`.

use async_trait::async_trait;
use bson::{Bson, RawArrayBuf, doc, raw::cstr, rawdoc};
use futures_util::TryStreamExt;
use serde::Deserialize;

use super::{MongoStore, any_of, date};
use crate::{
    model::{
        AgentKey, Result, Timestamp, UserId,
        letter::{Fate, Letter, LetterId, MessageId},
        limits,
    },
    store::{Dropping, Mail, PageBudget},
};

#[derive(Deserialize)]
struct Row {
    #[serde(rename = "_id")]
    id: u64,
    sender: UserId,
    #[serde(rename = "acceptedAt")]
    accepted_at: bson::DateTime,
    frame: Option<String>,
    dropped: Option<String>,
}

fn numbers(ids: &[LetterId]) -> Vec<i64> {
    ids.iter().map(|id| id.0 as i64).collect()
}

#[async_trait]
impl Mail for MongoStore {
    async fn add_letters(&self, letters: &[&Letter]) -> Result<Vec<bool>> {
        let document = |letter: &Letter| {
            let mut document = rawdoc! {
                "_id": letter.id.0 as i64,
                "mailbox": letter.mailbox.to_string(),
                "sender": letter.sender.as_str(),
                "acceptedAt": date(letter.accepted_at),
                "frame": letter.frame.as_str(),
            };
            if let Some(key) = &letter.key {
                document.append(cstr!("key"), key.as_str());
                document.append(cstr!("keyUntil"), date(letter.accepted_at + limits::RETRY_KEY_LIFE));
            }
            document
        };
        let documents: Vec<_> = letters.iter().copied().map(document).collect();
        self.run(|db| async move { db.write_each("insert", &db.mail, documents).await }).await
    }

    async fn letter_with_key(&self, key: &str) -> Result<Option<MessageId>> {
        let filter = doc! {"key": key};
        let row = self.run(|db| async move { db.mail.clone_with_type::<Row>().find_one(filter).await }).await?;
        Ok(row.map(|row| MessageId {
            letter: LetterId(row.id),
            accepted_at: Timestamp(row.accepted_at.timestamp_millis()),
        }))
    }

    async fn letters(
        &self,
        mailbox: &AgentKey,
        skip: &[LetterId],
        count: usize,
        bytes: usize,
    ) -> Result<Vec<(LetterId, String)>> {
        let filter = doc! {"mailbox": mailbox.to_string(), "_id": {"$nin": numbers(skip)}};
        self.run(|db| async move {
            let (mail, mut page, mut budget) = (db.mail.clone_with_type::<Row>(), Vec::new(), PageBudget::new(bytes));
            let by_mailbox = mongodb::options::Hint::Keys(doc! {"mailbox": 1, "_id": 1});
            let query = mail.find(filter).hint(by_mailbox).sort(doc! {"_id": 1});
            let mut rows = query.limit(count as i64).batch_size(count as u32).await?;
            while let Some(Row { id, frame: Some(frame), .. }) = rows.try_next().await?
                && budget.fits(frame.len())
            {
                page.push((LetterId(id), frame));
            }
            Ok(page)
        })
        .await
    }

    async fn mailbox_size(&self, mailbox: &AgentKey) -> Result<[u64; 2]> {
        #[derive(Default, Deserialize)]
        struct Size {
            count: u64,
            bytes: u64,
        }
        let stages = [
            doc! {"$match": {"mailbox": mailbox.to_string()}},
            doc! {"$group": {"_id": null, "count": {"$sum": 1}, "bytes": {"$sum": {"$strLenBytes": "$frame"}}}},
        ];
        let size = self.run(|db| async move { db.mail.aggregate(stages).with_type().await?.try_next().await }).await?;
        let Size { count, bytes } = size.unwrap_or_default();
        Ok([count, bytes])
    }

    async fn mailboxes(&self, among: Option<&[AgentKey]>) -> Result<Vec<AgentKey>> {
        let filter = doc! {"mailbox": among.map_or(doc! {"$gt": ""}, any_of)};
        let keys = self.run(|db| async move { db.mail.distinct("mailbox", filter).await }).await?;
        Ok(keys.iter().filter_map(Bson::as_str).filter_map(|key| key.parse().ok()).collect())
    }

    async fn confirm_letters(&self, letters: &[(&AgentKey, &[LetterId])]) -> Result<()> {
        let filter = |(mailbox, ids): &(&AgentKey, &[LetterId]), keyed: bool| {
            let ids: RawArrayBuf = numbers(ids).into_iter().collect();
            rawdoc! {"mailbox": mailbox.to_string(), "_id": {"$in": ids}, "key": {"$exists": keyed}}
        };
        let hint = || rawdoc! {"mailbox": 1, "_id": 1};
        let settle = || rawdoc! {"$unset": {"mailbox": 1, "frame": 1}};
        let deletes: Vec<_> =
            letters.iter().map(|some| rawdoc! {"q": filter(some, false), "limit": 0, "hint": hint()}).collect();
        let updates: Vec<_> = letters
            .iter()
            .map(|some| rawdoc! {"q": filter(some, true), "u": settle(), "multi": true, "hint": hint()})
            .collect();
        let count = letters.iter().map(|(_, ids)| ids.len()).sum();
        self.run(|db| async move {
            if db.write("delete", &db.mail, deletes).await?.n < count {
                db.write("update", &db.mail, updates).await?;
            }
            Ok(())
        })
        .await
    }

    async fn drop_letters(&self, which: Dropping<'_>, reason: &str, until: Timestamp) -> Result<()> {
        let filter = match which {
            Dropping::In(mailboxes) => doc! {"mailbox": any_of(mailboxes)},
            Dropping::AcceptedBefore(time) => doc! {"mailbox": {"$gt": ""}, "acceptedAt": {"$lt": date(time)}},
        };
        let change = doc! {"$set": {"dropped": reason, "keepUntil": date(until)}, "$unset": {"mailbox": 1, "frame": 1}};
        self.run(|db| async move { db.mail.update_many(filter, change).await.map(drop) }).await
    }

    async fn letter_fate(&self, id: LetterId) -> Result<Option<(UserId, Fate)>> {
        let filter = doc! {"_id": id.0 as i64};
        let row = self.run(|db| async move { db.mail.clone_with_type::<Row>().find_one(filter).await }).await?;
        Ok(row.map(|row| (row.sender, Fate::of(row.frame.is_some(), row.dropped))))
    }
}
