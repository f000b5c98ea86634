//! Writes the messages of a load. Both systems get the very same JSON.

use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::SliceRandom};

use super::{Load, Recipients, dialect::Agent};

/// A message's text opens with this, and then the fields of its stamp in hexadecimal.
const MARK: u8 = b'~';
const STAMP_DIGITS: [usize; 4] = [5, 6, 8, 12];
/// What a varied message has on average besides the rest of its text, and what a plain one has.
const VARIED_BYTES: usize = 200;
const PLAIN_BYTES: usize = 180;
const VARIANTS: usize = 64;
/// Before a key, after it, and before the end: as JavaScript, Python and a person write JSON.
const SPACINGS: [[&str; 3]; 3] = [["", ":", ""], [" ", ": ", ""], ["\n  ", ": ", "\n"]];
const WORDS: [&str; 12] = [
    "the",
    "report",
    "needs",
    "figures",
    "for",
    "March,",
    "año",
    "revisión",
    "and",
    "a",
    r#"\"summary\""#,
    r"table.\n",
];
const DATA: [&str; 4] = [
    r#"{"step":3,"ok":true}"#,
    r#"{"kind": "review", "score": 0.82, "tags": ["a", "b"]}"#,
    r#"{"order":{"id":90417,"total":12.5}}"#,
    r#"{"retry":null,"lang":"es"}"#,
];

#[derive(Clone, Copy)]
pub struct Stamp {
    /// Among the agents of its socket.
    pub recipient: u64,
    /// Among all agents.
    pub sender: u64,
    /// Rises with each message of its sender.
    pub number: u64,
    pub nanos: u64,
}

impl Stamp {
    pub fn find(json: &[u8]) -> Option<Self> {
        let mut rest = &json[memchr::memchr(MARK, json)? + 1..];
        let hex = |digits: &[u8]| {
            digits.iter().try_fold(0, |sum, digit| Some(sum << 4 | u64::from(char::from(*digit).to_digit(16)?)))
        };
        let [recipient, sender, number, nanos] = STAMP_DIGITS.map(|digits| hex(rest.split_off(..digits)?));
        Some(Self { recipient: recipient?, sender: sender?, number: number?, nanos: nanos? })
    }

    fn write(self, json: &mut String) {
        json.push(MARK.into());
        for (field, digits) in [self.recipient, self.sender, self.number, self.nanos].into_iter().zip(STAMP_DIGITS) {
            push_hex(json, field, digits);
        }
    }
}

fn push_hex(json: &mut String, number: u64, digits: usize) {
    json.extend((0..digits).rev().map(|digit| char::from(b"0123456789abcdef"[(number >> (4 * digit)) as usize & 15])));
}

/// What differs from one message to the next.
#[derive(Clone, Copy)]
enum Slot {
    From,
    To,
    Id,
    Stamp,
}

/// One way to write a message: each slot behind the text that leads up to it.
#[derive(Default)]
struct Variant {
    slots: Vec<(String, Slot)>,
    end: String,
    bytes: usize,
}

pub struct Composer {
    recipients: Recipients,
    /// By socket.
    agents: Vec<Vec<Agent>>,
    topic: String,
    variants: Vec<Variant>,
}

impl Composer {
    pub fn new(load: &Load, agents: Vec<Vec<Agent>>, topic: String) -> Self {
        let (count, mut rng) =
            (if load.recipients == Recipients::Pairs { 1 } else { VARIANTS }, SmallRng::seed_from_u64(1));
        let variants = (0..count).map(|_| Variant::new(load, &mut rng)).collect();
        Self { recipients: load.recipients, agents, topic, variants }
    }

    pub fn random_source(socket: usize) -> SmallRng {
        SmallRng::seed_from_u64(socket as u64)
    }

    /// The JSON of a message from an agent of `socket`, and the subject under which NATS gets it.
    pub fn compose(&self, socket: usize, agent: usize, number: u64, nanos: u64, rng: &mut SmallRng) -> (String, &str) {
        let per_socket = self.agents[socket].len();
        // Neighbouring sockets are on different nodes.
        let (other, recipient) = match self.recipients {
            Recipients::Scattered => {
                (rng.random_range(..self.agents.len()) & !1 | (!socket & 1), rng.random_range(..per_socket))
            }
            Recipients::Pairs | Recipients::Topic => (socket ^ 1, agent),
        };
        let to = match self.recipients {
            Recipients::Scattered => &self.agents[other][recipient].id,
            Recipients::Pairs => &self.agents[other][recipient].address,
            Recipients::Topic => &self.topic,
        };
        let stamp = Stamp { recipient: recipient as u64, sender: (socket * per_socket + agent) as u64, number, nanos };
        let variant = &self.variants[rng.random_range(..self.variants.len())];
        let mut json = String::with_capacity(variant.bytes + 160);
        for (text, slot) in &variant.slots {
            json += text;
            match slot {
                Slot::From => json += &self.agents[socket][agent].id,
                Slot::To => json += to,
                Slot::Id => push_hex(&mut json, number, 8),
                Slot::Stamp => stamp.write(&mut json),
            }
        }
        (json + &variant.end, to)
    }
}

impl Variant {
    fn new(load: &Load, rng: &mut SmallRng) -> Self {
        let is_varied = load.recipients != Recipients::Pairs;
        let (kind, to) = match load.recipients {
            Recipients::Scattered => (r#""a2a.message.direct""#, "to"),
            Recipients::Pairs => (r#""a2a.message.direct""#, "toAddress"),
            Recipients::Topic => (r#""a2a.topic.publish""#, "topic"),
        };
        let mut text = "x".repeat(if is_varied { 0 } else { load.bytes.saturating_sub(PLAIN_BYTES) });
        let length = if is_varied { rng.random_range(..=2 * load.bytes.saturating_sub(VARIED_BYTES)) } else { 0 };
        while text.len() < length {
            text.extend([" ", WORDS[rng.random_range(..WORDS.len())]]);
        }
        text.push('"');
        // Each is a key, a slot within quotes or none, and the rest of its value.
        let mut fields = vec![("type", None, kind), ("from", Some(Slot::From), "\""), (to, Some(Slot::To), "\"")];
        fields.extend(load.durable.then_some(("durable", None, "true")));
        fields.extend(load.with_id.then_some(("id", Some(Slot::Id), "\"")));
        fields.push(("text", Some(Slot::Stamp), &text));
        let mut spacing = SPACINGS[0];
        if is_varied {
            fields.push(("data", None, DATA[rng.random_range(..DATA.len())]));
            fields.shuffle(rng);
            spacing = SPACINGS[rng.random_range(..SPACINGS.len())];
        }
        let mut variant = Self::default();
        for (index, (key, slot, rest)) in fields.into_iter().enumerate() {
            variant.end.extend([if index == 0 { "{" } else { "," }, spacing[0], "\"", key, "\"", spacing[1]]);
            if let Some(slot) = slot {
                variant.slots.push((std::mem::take(&mut variant.end) + "\"", slot));
            }
            variant.end += rest;
        }
        variant.end.extend([spacing[2], "}"]);
        variant.bytes = variant.end.len() + variant.slots.iter().map(|(text, _)| text.len()).sum::<usize>();
        variant
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, time::Duration};

    use serde_json::Value;

    use super::*;

    #[test]
    fn realistic_messages_are_json_of_the_stated_size_and_all_cross_nodes() {
        let agents =
            (0..100).map(|socket| vec![Agent { id: format!("load-abcdef-{socket:03}"), address: String::new() }]);
        let load = Load::many(Duration::ZERO).realistic();
        let (composer, mut rng) = (Composer::new(&load, agents.collect(), String::new()), Composer::random_source(0));
        let all: Vec<_> = (0..2000).map(|number| composer.compose(4, 0, number, 7, &mut rng)).collect();
        for (number, (json, to)) in (0..).zip(&all) {
            let (parsed, stamp) = (serde_json::from_str::<Value>(json).unwrap(), Stamp::find(json.as_bytes()).unwrap());
            assert!(parsed["to"] == *to && parsed["data"].is_object() && parsed["id"].is_string(), "{json}");
            assert_eq!(
                (stamp.sender, stamp.number, stamp.nanos, to[12..].parse::<u8>().unwrap() % 2),
                (4, number, 7, 1)
            );
        }
        let mean = all.iter().map(|(json, _)| json.len()).sum::<usize>() / all.len();
        assert!((225..275).contains(&mean), "{mean}");
        assert_eq!(all.iter().map(|(_, to)| to).collect::<BTreeSet<_>>().len(), 50);
        assert!(all.iter().map(|(json, _)| &json[..8]).collect::<BTreeSet<_>>().len() > 6);
    }
}
