//! Identifiers, each with its own type and its own rule.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};
use uuid::Uuid;

/// The rule that a text breaks.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidId(pub &'static str);

/// Serialises a type through its `Display` and `FromStr`.
macro_rules! as_string {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident, $valid:expr, $rule:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, schemars::JsonSchema)]
        #[schemars(inline)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                if $valid(text) { Ok(Self(text.into())) } else { Err(InvalidId($rule)) }
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, other: &&str) -> bool {
                *self.0 == **other
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        as_string!($name);
    };
}

fn printable(text: &str, most: usize) -> bool {
    !text.is_empty() && text.chars().nth(most).is_none() && !text.chars().any(char::is_control)
}

text_id!(
    AgentId,
    |id: &str| printable(id, 128) && !id.contains('/') && id != "." && id != "..",
    "an agent id is 1 to 128 characters, with no `/` or control character, and not `.` or `..`"
);
text_id!(UserId, |id| printable(id, 256), "a user id is 1 to 256 characters, with no control character");
text_id!(TaskId, |id| printable(id, 128), "a task id is 1 to 128 characters, with no control character");
text_id!(ContextId, |id| printable(id, 256), "a context id is 1 to 256 characters, with no control character");
text_id!(
    IdempotencyKey,
    |id| printable(id, 256),
    "an idempotency key is 1 to 256 characters, with no control character"
);

text_id!(TopicName, |name| printable(name, 256), "a topic is 1 to 256 characters, with no control character");
text_id!(
    /// Names a durable message. Only the router can look into it.
    MessageId,
    |id: &str| printable(id, 64) && id.starts_with("msg_"),
    "not the id of a durable message"
);

impl TaskId {
    /// A new id. Ids from one node sort in the order in which they were made.
    pub fn generate() -> Self {
        Self(Uuid::now_v7().to_string().into())
    }

    /// `None` unless it is one that [`Self::generate`] could have made.
    pub fn made_at(&self) -> Option<super::Timestamp> {
        let (seconds, nanos) = Uuid::try_parse(&self.0).ok()?.get_timestamp()?.to_unix();
        Some(super::Timestamp(seconds as i64 * 1000 + i64::from(nanos / 1_000_000)))
    }
}

/// A context that the router makes ends in a digest of its user, so its ownership needs no record.
impl ContextId {
    pub fn generate(user: &UserId) -> Self {
        Self::sealed(&Uuid::new_v4().simple().to_string(), user)
    }

    fn sealed(random: &str, user: &UserId) -> Self {
        let digest = Sha256::new().chain_update(random).chain_update(user.as_str()).finalize();
        Self(format!("a2actx_{random}_{}", hex::encode(&digest[..12])).into())
    }

    /// Whether the router made it for `user`, or `None` if a client chose it.
    pub fn made_for(&self, user: &UserId) -> Option<bool> {
        let (random, _) = self.0.strip_prefix("a2actx_")?.split_once('_')?;
        Some(*self == Self::sealed(random, user))
    }
}

impl IdempotencyKey {
    /// The stored form, which is particular to one user and one target.
    pub fn scoped(&self, user: &UserId, target: &AgentKey) -> String {
        hex::encode(&Sha256::digest(format!("{user}\n{target}\n{self}"))[..20])
    }
}

/// One life of an agent id. Whoever registers the id after its removal gets another key, and so inherits nothing.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AgentKey {
    pub id: AgentId,
    pub incarnation: u64,
}

impl fmt::Display for AgentKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.id, self.incarnation)
    }
}

impl FromStr for AgentKey {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (id, incarnation) = text.split_once('/').ok_or(InvalidId("not an agent key"))?;
        Ok(Self { id: id.parse()?, incarnation: incarnation.parse().map_err(|_| InvalidId("not an agent key"))? })
    }
}

as_string!(AgentKey);

/// One run of one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u64);

impl NodeId {
    pub fn generate() -> Self {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self(high ^ low)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for NodeId {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(|bytes| Self(u64::from_be_bytes(bytes)))
    }
}

as_string!(NodeId);

/// A `connectionId`. It names the node that owns it, and is public, so it is never a credential.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, schemars::JsonSchema)]
#[schemars(inline, with = "String")]
pub struct Address {
    pub node: NodeId,
    pub key: [u8; 16],
}

impl Address {
    pub fn generate(node: NodeId) -> Self {
        Self { node, key: Uuid::new_v4().into_bytes() }
    }

    /// Its text, which is in every message.
    pub fn to_ascii(self) -> [u8; 54] {
        let mut text = *b"addr_0000000000000000_00000000000000000000000000000000";
        let mut node = [0; 32];
        Uuid::from_u64_pair(self.node.0, 0).simple().encode_lower(&mut node);
        text[5..21].copy_from_slice(&node[..16]);
        Uuid::from_bytes(self.key).simple().encode_lower(&mut text[22..]);
        text
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.to_ascii()))
    }
}

impl FromStr for Address {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (node, key) = text.strip_prefix("addr_")?.split_once('_')?;
            Some(Self { node: node.parse().ok()?, key: Uuid::try_parse(key).ok()?.into_bytes() })
        };
        parse().ok_or(InvalidId("not an address"))
    }
}

as_string!(Address);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_id_is_counted_in_characters_and_is_safe_in_a_path() {
        for good in ["a", "agente ñ", "...", &"ñ".repeat(128)] {
            assert!(good.parse::<AgentId>().is_ok(), "{good}");
        }
        for bad in ["", ".", "..", "a/b", "a\nb", &"a".repeat(129)] {
            assert!(bad.parse::<AgentId>().is_err(), "{bad}");
        }
    }

    #[test]
    fn an_address_names_its_node() {
        let address = Address::generate(NodeId(7));
        assert_eq!(address.to_string().parse(), Ok(address));
        assert!("addr_pega_aqui_la_direccion".parse::<Address>().is_err());
    }

    #[test]
    fn a_generated_context_belongs_to_its_user_alone() {
        let (one, other) = ("one".parse().unwrap(), "other".parse().unwrap());
        let context = ContextId::generate(&one);
        assert_eq!((context.made_for(&one), context.made_for(&other)), (Some(true), Some(false)));
        assert_eq!("mine".parse::<ContextId>().unwrap().made_for(&one), None);
    }
}
