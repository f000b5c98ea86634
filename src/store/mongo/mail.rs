//! Mailboxes. Letters that one user posts to one mailbox together share a document, a parcel, since MongoDB's cost is
//! mostly for each document. A parcel is pending for as long as it has a `mailbox`, and a confirmed letter leaves it.
//! A letter with a key has a parcel of its own, which stays behind to hold the key.

use async_trait::async_trait;
use bson::{Bson, RawArrayBuf, RawDocumentBuf, doc, raw::cstr, rawdoc};
use foldhash::HashMap;
use futures_util::TryStreamExt;
use mongodb::options::Hint;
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

/// A parcel's `_id` is its first letter's, and the others are less than this above it.
const SPAN: i64 = 1000;
/// A parcel is written anew when a part of it is confirmed, so it stays small.
const PARCEL_BYTES: usize = 16 << 10;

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
struct Enclosed {
    id: u64,
    frame: String,
}

fn numbers(ids: &[LetterId]) -> impl Iterator<Item = i64> + Clone {
    ids.iter().map(|id| id.0 as i64)
}

/// The parcels, and for each letter the parcel that it is in. Those of one mailbox keep its letters' order.
fn pack<'a>(letters: &[&'a Letter]) -> (Vec<Vec<&'a Letter>>, Vec<usize>) {
    let (mut parcels, mut open) = (Vec::<Vec<&Letter>>::new(), HashMap::default());
    let place = |&letter: &&'a Letter| {
        let (index, bytes) = open.entry(&letter.mailbox).or_insert((usize::MAX, 0));
        let joins = parcels.get(*index).is_some_and(|parcel| {
            let (first, last) = (parcel[0], parcel[parcel.len() - 1]);
            (first.key.is_none() && letter.key.is_none())
                && (&first.sender, first.accepted_at) == (&letter.sender, letter.accepted_at)
                && (last.id.0..first.id.0 + SPAN as u64).contains(&letter.id.0)
                && *bytes + letter.frame.len() <= PARCEL_BYTES
        });
        if !joins {
            (*index, *bytes) = (parcels.len(), 0);
            parcels.push(Vec::new());
        }
        *bytes += letter.frame.len();
        parcels[*index].push(letter);
        *index
    };
    let places = letters.iter().map(place).collect();
    (parcels, places)
}

fn document(parcel: &[&Letter]) -> RawDocumentBuf {
    let enclose = |letter: &&Letter| rawdoc! {"id": letter.id.0 as i64, "frame": letter.frame.as_str()};
    let first = parcel[0];
    let mut document = rawdoc! {
        "_id": first.id.0 as i64,
        "mailbox": first.mailbox.to_string(),
        "sender": first.sender.as_str(),
        "acceptedAt": date(first.accepted_at),
        "letters": parcel.iter().map(enclose).collect::<RawArrayBuf>(),
    };
    if let Some(key) = &first.key {
        document.append(cstr!("key"), key.as_str());
        document.append(cstr!("keyUntil"), date(first.accepted_at + limits::RETRY_KEY_LIFE));
    }
    document
}

/// The statements that confirm letters: one that deletes the parcels that are then empty, and two for the others.
fn confirmation(mailbox: &AgentKey, ids: &[LetterId]) -> (RawDocumentBuf, [RawDocumentBuf; 2]) {
    let (lowest, highest) = (numbers(ids).min().unwrap_or(0), numbers(ids).max().unwrap_or(0));
    let (ids, hint) = (numbers(ids).collect::<RawArrayBuf>(), || rawdoc! {"mailbox": 1, "_id": 1});
    let parcels = |keyed: bool, letters: RawDocumentBuf| {
        let near = rawdoc! {"$gt": lowest.saturating_sub(SPAN), "$lte": highest};
        rawdoc! {"mailbox": mailbox.to_string(), "_id": near, "key": {"$exists": keyed}, "letters": letters}
    };
    let among = || rawdoc! {"id": {"$in": ids.clone()}};
    let update = |keyed, change: RawDocumentBuf| {
        rawdoc! {"q": parcels(keyed, rawdoc! {"$elemMatch": among()}), "u": change, "multi": true, "hint": hint()}
    };
    let no_others = rawdoc! {"$not": {"$elemMatch": {"id": {"$nin": ids.clone()}}}};
    (
        rawdoc! {"q": parcels(false, no_others), "limit": 0, "hint": hint()},
        [
            update(false, rawdoc! {"$pull": {"letters": among()}}),
            update(true, rawdoc! {"$unset": {"mailbox": 1, "letters.0.frame": 1}}),
        ],
    )
}

impl MongoStore {
    async fn head(&self, filter: bson::Document) -> Result<Option<Head>> {
        self.run(|db| async move { db.mail.clone_with_type().find_one(filter).projection(doc! {"letters": 0}).await })
            .await
    }
}

#[async_trait]
impl Mail for MongoStore {
    async fn add_letters(&self, letters: &[&Letter]) -> Result<Vec<bool>> {
        let (parcels, places) = pack(letters);
        let documents: Vec<_> = parcels.iter().map(|parcel| document(parcel)).collect();
        let added = self.run(|db| async move { db.write_each("insert", &db.mail, documents).await }).await?;
        Ok(places.into_iter().map(|place| added[place]).collect())
    }

    async fn letter_with_key(&self, key: &str) -> Result<Option<MessageId>> {
        Ok(self.head(doc! {"key": key}).await?.map(|head| MessageId {
            letter: LetterId(head.first),
            accepted_at: Timestamp(head.accepted_at.timestamp_millis()),
        }))
    }

    async fn letters(
        &self,
        mailbox: &AgentKey,
        skip: &[LetterId],
        count: usize,
        bytes: usize,
    ) -> Result<Vec<(LetterId, String)>> {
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
            while let Some(Enclosed { id, frame }) = rows.try_next().await?
                && budget.fits(frame.len())
            {
                page.push((LetterId(id), frame));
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

    async fn mailboxes(&self, among: Option<&[AgentKey]>) -> Result<Vec<AgentKey>> {
        let filter = doc! {"mailbox": among.map_or(doc! {"$gt": ""}, any_of)};
        let keys = self.run(|db| async move { db.mail.distinct("mailbox", filter).await }).await?;
        Ok(keys.iter().filter_map(Bson::as_str).filter_map(|key| key.parse().ok()).collect())
    }

    async fn confirm_letters(&self, letters: &[(&AgentKey, &[LetterId])]) -> Result<()> {
        let (deletes, updates): (_, Vec<_>) = letters.iter().map(|(mailbox, ids)| confirmation(mailbox, ids)).unzip();
        self.run(|db| async move {
            db.write("delete", &db.mail, deletes).await?;
            db.write("update", &db.mail, updates.into_flattened()).await.map(drop)
        })
        .await
    }

    async fn drop_letters(&self, which: Dropping<'_>, reason: &str, until: Timestamp) -> Result<()> {
        let filter = match which {
            Dropping::In(mailboxes) => doc! {"mailbox": any_of(mailboxes)},
            Dropping::AcceptedBefore(time) => doc! {"mailbox": {"$gt": ""}, "acceptedAt": {"$lt": date(time)}},
        };
        let change = doc! {
            "$set": {"dropped": reason, "keepUntil": date(until)},
            "$unset": {"mailbox": 1, "letters.$[].frame": 1},
        };
        self.run(|db| async move { db.mail.update_many(filter, change).await.map(drop) }).await
    }

    async fn letter_fate(&self, id: LetterId) -> Result<Option<(UserId, Fate)>> {
        let id = id.0 as i64;
        let head = self.head(doc! {"_id": {"$gt": id.saturating_sub(SPAN), "$lte": id}, "letters.id": id}).await?;
        Ok(head.map(|head| (head.sender, Fate::of(head.mailbox.is_some(), head.dropped))))
    }
}
