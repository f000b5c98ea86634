//! The `messageId` of a durable message: `msg_`, its time in hex, check digits, `_` and its number.
//!
//! A confirmed message leaves no trace in the store. So the time tells it from one that is too old to know about, and
//! the check digits from one that was never issued.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    model::{
        Error, MessageId, Result, Timestamp,
        message::{MessageNumber, MessageRef},
    },
    store::{self, Store},
};

const TIME_DIGITS: usize = 11;
/// With these, the digits before the number are still one `i64`, as the store's format has it.
const CHECK_DIGITS: usize = 5;

/// One for each store.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MessageIds {
    salt: String,
    /// Lower numbers were issued before the store had a salt, and have no check digits.
    first_checked: u64,
    checked_since: Timestamp,
}

impl MessageIds {
    pub async fn load(store: &dyn Store) -> Result<Self> {
        const KIND: &str = "settings";
        const ID: &str = "message-ids";
        if let Some(stored) = store.records(KIND, &[ID.to_owned()]).await?.pop() {
            return crate::model::json::parse(&stored.json, ID);
        }
        let salt = hex::encode(rand::random::<[u8; 16]>());
        let new = Self { salt, first_checked: store.take_numbers(1).await?, checked_since: Timestamp::now() };
        let stored = store::amend(store, KIND, ID, |stored| Ok(stored.or_else(|| Some(new.clone())))).await?;
        Ok(stored.unwrap_or(new))
    }

    pub fn format(&self, MessageRef { number: MessageNumber(number), accepted_at }: MessageRef) -> MessageId {
        let digest = Sha256::new().chain_update(&self.salt).chain_update(number.to_be_bytes());
        let digest = digest.chain_update(accepted_at.0.to_be_bytes()).finalize();
        let check = if number < self.first_checked {
            String::new()
        } else {
            hex::encode(&digest[..3])[..CHECK_DIGITS].to_owned()
        };
        format!("msg_{:0TIME_DIGITS$x}{check}_{number}", accepted_at.0).parse().expect("a message id")
    }

    /// What a well-formed id says, whether or not it was issued.
    pub fn parse(id: &MessageId) -> Result<MessageRef> {
        let parse = || {
            let (digits, number) = id.as_str().strip_prefix("msg_")?.split_once('_')?;
            let time = i64::from_str_radix(digits.get(..TIME_DIGITS).unwrap_or(digits), 16).ok()?;
            Some(MessageRef { number: MessageNumber(number.parse().ok()?), accepted_at: Timestamp(time) })
        };
        parse().ok_or_else(|| Error::field("messageId", "not the id of a durable message"))
    }

    pub fn was_issued(&self, id: &MessageId, message: MessageRef) -> bool {
        let is_possible = message.number.0 >= self.first_checked || message.accepted_at <= self.checked_since;
        is_possible && message.number.0 > 0 && self.format(message) == *id
    }
}
