//! Mailboxes. Messages that one user posts to one mailbox together share a document, a bucket, since MongoDB's cost is
//! mostly for each document. A bucket is pending for as long as it has a `mailbox`, and a confirmed message leaves it.
//! A message with a key has a bucket of its own, which stays behind to hold the key.

use async_trait::async_trait;
use bson::{Bson, RawArrayBuf, RawDocumentBuf, doc, raw::cstr, rawdoc};
use foldhash::HashMap;
use futures_util::TryStreamExt;
use mongodb::options::Hint;
use serde::Deserialize;

use super::{MongoStore, any_of, date};
use crate::{
    model::{
        AgentKey, Result, Timestamp, UserId, limits,
        message::{MessageNumber, MessageOutcome, MessageRef, StoredMessage},
    },
    store::{BUCKET_BYTES, Mail, MessageSelection, PageBudget},
};

/// A bucket's `_id` is its first message's, and the others are less than this above it.
const SPAN: i64 = 1000;
#[derive(Deserialize)]
struct Head {
    #[serde(rename = "_id")]
    first: u64,
    mailbox: Option<String>,
    sender: UserId,
    #[serde(rename = "acceptedAt")]
    accepted_at: bson::DateTime,
    dropped: Option<String>,
}

#[derive(Deserialize)]
struct BucketItem {
    id: u64,
    frame: String,
}

fn numbers(ids: &[MessageNumber]) -> impl Iterator<Item = i64> + Clone {
    ids.iter().map(|id| id.0 as i64)
}

/// The buckets, and for each message the bucket that it is in. Those of one mailbox keep its messages' order.
fn pack<'a>(messages: &[&'a StoredMessage]) -> (Vec<Vec<&'a StoredMessage>>, Vec<usize>) {
    let (mut buckets, mut open) = (Vec::<Vec<&StoredMessage>>::new(), HashMap::default());
    let place = |&message: &&'a StoredMessage| {
        let (index, bytes) = open.entry(&message.mailbox).or_insert((usize::MAX, 0));
        let joins = buckets.get(*index).is_some_and(|bucket| {
            let (first, last) = (bucket[0], bucket[bucket.len() - 1]);
            (first.key.is_none() && message.key.is_none())
                && (&first.sender, first.accepted_at) == (&message.sender, message.accepted_at)
                && (last.id.0..first.id.0 + SPAN as u64).contains(&message.id.0)
                && *bytes + message.frame.len() <= BUCKET_BYTES
        });
        if !joins {
            (*index, *bytes) = (buckets.len(), 0);
            buckets.push(Vec::new());
        }
        *bytes += message.frame.len();
        buckets[*index].push(message);
        *index
    };
    let places = messages.iter().map(place).collect();
    (buckets, places)
}

fn document(bucket: &[&StoredMessage]) -> RawDocumentBuf {
    let item = |message: &&StoredMessage| rawdoc! {"id": message.id.0 as i64, "frame": message.frame.as_str()};
    let first = bucket[0];
    let mut document = rawdoc! {
        "_id": first.id.0 as i64,
        "mailbox": first.mailbox.to_string(),
        "sender": first.sender.as_str(),
        "acceptedAt": date(first.accepted_at),
        "letters": bucket.iter().map(item).collect::<RawArrayBuf>(),
    };
    if let Some(key) = &first.key {
        document.append(cstr!("key"), key.as_str());
        document.append(cstr!("keyUntil"), date(first.accepted_at + limits::IDEMPOTENCY_KEY_LIFE));
    }
    document
}

/// The statements that confirm messages: one that deletes the buckets that are then empty, and two for the others.
fn confirmation(mailbox: &AgentKey, ids: &[MessageNumber]) -> (RawDocumentBuf, [RawDocumentBuf; 2]) {
    let (lowest, highest) = (numbers(ids).min().unwrap_or(0), numbers(ids).max().unwrap_or(0));
    let (ids, hint) = (numbers(ids).collect::<RawArrayBuf>(), || rawdoc! {"mailbox": 1, "_id": 1});
    let buckets = |keyed: bool, messages: RawDocumentBuf| {
        let near = rawdoc! {"$gt": lowest.saturating_sub(SPAN), "$lte": highest};
        rawdoc! {"mailbox": mailbox.to_string(), "_id": near, "key": {"$exists": keyed}, "letters": messages}
    };
    let among = || rawdoc! {"id": {"$in": ids.clone()}};
    let update = |keyed, change: RawDocumentBuf| {
        rawdoc! {"q": buckets(keyed, rawdoc! {"$elemMatch": among()}), "u": change, "multi": true, "hint": hint()}
    };
    let no_others = rawdoc! {"$not": {"$elemMatch": {"id": {"$nin": ids.clone()}}}};
    (
        rawdoc! {"q": buckets(false, no_others), "limit": 0, "hint": hint()},
        [
            update(false, rawdoc! {"$pull": {"letters": among()}}),
            update(true, rawdoc! {"$unset": {"mailbox": 1, "letters.0.frame": 1}}),
        ],
    )
}

/// What the index has of a bucket.
#[derive(Deserialize)]
struct Pending {
    #[serde(rename = "_id")]
    first: u64,
    mailbox: AgentKey,
}

impl MongoStore {
    async fn pending(&self, mailbox: bson::Document, limit: usize) -> Result<Vec<Pending>> {
        self.run(|db| async move {
            let (mail, index) = (db.mail.clone_with_type(), doc! {"mailbox": 1, "_id": 1});
            let found = mail.find(doc! {"mailbox": mailbox}).projection(index.clone()).sort(index.clone());
            found.hint(Hint::Keys(index)).limit(limit as i64).await?.try_collect().await
        })
        .await
    }

    async fn head(&self, filter: bson::Document) -> Result<Option<Head>> {
        self.run(|db| async move { db.mail.clone_with_type().find_one(filter).projection(doc! {"letters": 0}).await })
            .await
    }
}

#[async_trait]
impl Mail for MongoStore {
    async fn add_messages(&self, messages: &[&StoredMessage]) -> Result<Vec<bool>> {
        let (buckets, places) = pack(messages);
        let documents: Vec<_> = buckets.iter().map(|bucket| document(bucket)).collect();
        let added = self.run(|db| async move { db.write_each("insert", &db.mail, documents).await }).await?;
        Ok(places.into_iter().map(|place| added[place]).collect())
    }

    async fn message_with_key(&self, key: &str) -> Result<Option<MessageRef>> {
        Ok(self.head(doc! {"key": key}).await?.map(|head| MessageRef {
            number: MessageNumber(head.first),
            accepted_at: Timestamp(head.accepted_at.timestamp_millis()),
        }))
    }

    async fn messages(
        &self,
        mailbox: &AgentKey,
        skip: &[MessageNumber],
        count: usize,
        bytes: usize,
    ) -> Result<Vec<(MessageNumber, String)>> {
        let stages = [
            doc! {"$match": {"mailbox": mailbox.to_string()}},
            doc! {"$sort": {"_id": 1}},
            doc! {"$unwind": "$letters"},
            doc! {"$replaceWith": "$letters"},
            doc! {"$match": {"id": {"$nin": numbers(skip).collect::<Vec<_>>()}}},
            doc! {"$limit": count as i64},
        ];
        self.run(|db| async move {
            let (mut page, mut budget) = (Vec::new(), PageBudget::new(bytes));
            let query = db.mail.aggregate(stages).hint(Hint::Keys(doc! {"mailbox": 1, "_id": 1}));
            let mut rows = query.batch_size(count as u32 + 1).with_type().await?;
            while let Some(BucketItem { id, frame }) = rows.try_next().await?
                && budget.fits(frame.len())
            {
                page.push((MessageNumber(id), frame));
            }
            db.journaled(page).await
        })
        .await
    }

    async fn mailbox_size(&self, mailbox: &AgentKey) -> Result<[u64; 2]> {
        #[derive(Default, Deserialize)]
        struct Size {
            count: u64,
            bytes: u64,
        }
        let bytes = doc! {"$sum": {"$map": {"input": "$letters.frame", "in": {"$strLenBytes": "$$this"}}}};
        let stages = [
            doc! {"$match": {"mailbox": mailbox.to_string()}},
            doc! {"$group": {"_id": null, "count": {"$sum": {"$size": "$letters"}}, "bytes": {"$sum": bytes}}},
        ];
        let size = self.run(|db| async move { db.mail.aggregate(stages).with_type().await?.try_next().await }).await?;
        let Size { count, bytes } = size.unwrap_or_default();
        Ok([count, bytes])
    }

    async fn mailboxes(&self, among: &[AgentKey]) -> Result<Vec<AgentKey>> {
        let filter = doc! {"mailbox": any_of(among)};
        let keys = self.run(|db| async move { db.mail.distinct("mailbox", filter).await }).await?;
        Ok(keys.iter().filter_map(Bson::as_str).filter_map(|key| key.parse().ok()).collect())
    }

    async fn mailboxes_after(&self, after: Option<&AgentKey>, limit: usize) -> Result<Vec<AgentKey>> {
        let after = after.map(AgentKey::to_string).unwrap_or_default();
        let mut keys: Vec<_> =
            self.pending(doc! {"$gt": after}, limit).await?.into_iter().map(|it| it.mailbox).collect();
        keys.dedup();
        Ok(keys)
    }

    async fn mailbox_head(&self, mailbox: &AgentKey) -> Result<Option<MessageNumber>> {
        Ok(self.pending(doc! {"$eq": mailbox.to_string()}, 1).await?.pop().map(|bucket| MessageNumber(bucket.first)))
    }

    async fn confirm_messages(&self, messages: &[(&AgentKey, &[MessageNumber])]) -> Result<()> {
        let (deletes, updates): (_, Vec<_>) = messages.iter().map(|(mailbox, ids)| confirmation(mailbox, ids)).unzip();
        self.run(|db| async move {
            db.write("delete", &db.mail, deletes).await?;
            db.write("update", &db.mail, updates.into_flattened()).await.map(drop)
        })
        .await
    }

    async fn drop_messages(&self, which: MessageSelection<'_>, reason: &str, until: Timestamp) -> Result<()> {
        let filter = match which {
            MessageSelection::In(mailboxes) => doc! {"mailbox": any_of(mailboxes)},
            MessageSelection::Large(number) => doc! {"_id": number.0 as i64, "mailbox": {"$gt": ""}},
            MessageSelection::AcceptedBefore(time) => doc! {"mailbox": {"$gt": ""}, "acceptedAt": {"$lt": date(time)}},
        };
        let change = doc! {
            "$set": {"dropped": reason, "keepUntil": date(until)},
            "$unset": {"mailbox": 1, "letters.$[].frame": 1},
        };
        self.run(|db| async move { db.mail.update_many(filter, change).await.map(drop) }).await
    }

    async fn message_outcome(&self, id: MessageNumber) -> Result<Option<(UserId, MessageOutcome)>> {
        let id = id.0 as i64;
        let head = self.head(doc! {"_id": {"$gt": id.saturating_sub(SPAN), "$lte": id}, "letters.id": id}).await?;
        Ok(head.map(|head| (head.sender, MessageOutcome::of(head.mailbox.is_some(), head.dropped))))
    }
}
