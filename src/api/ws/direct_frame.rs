//! Reads the usual frame, a live `a2a.message.direct`, in one pass and with no copy.
//!
//! It only finds where each field's JSON lies, in any order and spacing. Whatever it declines goes to the general parser,
//! which is the one that gives errors.

use serde_json::value::RawValue;
use wide::u8x16;

use crate::{
    bridge::{Body, Destination, Message},
    model::{command, json, trace},
};

pub(super) struct DirectFrame<'a> {
    pub from: &'a str,
    pub message: Message<'a>,
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> DirectFrame<'a> {
    #[inline]
    pub fn scan(text: &'a str) -> Option<Self> {
        let [kind, id, traceparent, from, to, to_address, text, data] = Scanner { text, at: 0 }.fields()?;
        let given = |json: Option<&'a str>| json.filter(|json| *json != "null");
        let (id, data, text) = (given(id), given(data), text.filter(|text| text.starts_with('"'))?);
        let to = match (given(to), given(to_address)) {
            (Some(id), None) => Destination::Agent(plain(id)?),
            (None, Some(address)) => Destination::Address(plain(address)?),
            _ => return None,
        };
        command::check_id(id).ok()?;
        data.map_or(Ok(()), json::check_depth).ok()?;
        let (body, traceparent) = (Body::Text { text, data }, trace::traceparent(traceparent));
        let message = Message { id, to, body, is_durable: false, key: None, traceparent };
        (kind? == "\"a2a.message.direct\"").then_some(Self { from: plain(from?)?, message })
    }
}

/// The text of a JSON string that has no escapes.
#[inline]
fn plain(json: &str) -> Option<&str> {
    let text = json.strip_prefix('"')?.strip_suffix('"')?;
    (!text.bytes().fold(false, |found, byte| found | (byte == b'\\'))).then_some(text)
}

impl<'a> Scanner<'a> {
    /// The JSON of the fields that [`DirectFrame::scan`] names, in that order.
    #[inline]
    fn fields(mut self) -> Option<[Option<&'a str>; 8]> {
        let mut fields = [None; 8];
        self.expect(b'{')?;
        loop {
            self.peek().filter(|byte| *byte == b'"')?;
            let place = match self.string()?.as_bytes() {
                b"\"type\"" => 0,
                b"\"id\"" => 1,
                b"\"traceparent\"" => 2,
                b"\"from\"" => 3,
                b"\"to\"" => 4,
                b"\"toAddress\"" => 5,
                b"\"text\"" => 6,
                b"\"data\"" => 7,
                _ => return None,
            };
            self.expect(b':')?;
            let value = if self.peek()? == b'"' { self.string()? } else { self.other_value()? };
            // Most frames that are not for here are known by now, before their large fields.
            if fields[place].replace(value).is_some() || (place == 0 && value.len() != command::DIRECT.len() + 2) {
                return None;
            }
            if self.expect(b',').is_none() {
                self.expect(b'}')?;
                return self.peek().is_none().then_some(fields);
            }
        }
    }

    /// The next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn expect(&mut self, wanted: u8) -> Option<()> {
        (self.peek()? == wanted).then(|| self.at += 1)
    }

    /// From the opening quote, where it stands, to the closing one.
    #[inline]
    fn string(&mut self) -> Option<&'a str> {
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let mut at = start + 1;
        loop {
            at += ordinary_bytes(bytes.get(at..)?);
            at += match bytes.get(at..)? {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', digits @ ..] if digits.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return None,
            };
        }
        self.at = at + 1;
        self.text.get(start..self.at)
    }

    fn other_value(&mut self) -> Option<&'a str> {
        let mut parser = serde_json::Deserializer::from_str(self.text.get(self.at..)?);
        let json = <&RawValue as serde::Deserialize>::deserialize(&mut parser).ok()?.get();
        self.at += json.len();
        Some(json)
    }
}

/// How many bytes come before the first quote, backslash or control character.
#[inline]
fn ordinary_bytes(bytes: &[u8]) -> usize {
    let (blocks, rest) = bytes.as_chunks::<16>();
    for (index, block) in blocks.iter().enumerate() {
        let block = u8x16::from_array(*block);
        let controls = block.min(u8x16::splat(0x1f)).simd_eq(block);
        let found = (block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\')) | controls).to_bitmask();
        if found != 0 {
            return 16 * index + found.trailing_zeros() as usize;
        }
    }
    16 * blocks.len() + rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}

#[cfg(test)]
mod tests {
    use rand::{
        RngExt, SeedableRng,
        rngs::StdRng,
        seq::{IndexedRandom, SliceRandom},
    };

    use super::*;
    use crate::model::command::{Direct, Envelope};

    fn random_frame(rng: &mut StdRng) -> String {
        let words = ["a", "año ", "0123456789abcdef", r#"\""#, r"\\", r"\n", r"\u00f1", r"\ud83d", "{[,:"];
        let text: String = (0..rng.random_range(0..12)).flat_map(|_| words.choose(rng).copied()).collect();
        let mut fields = vec![("type", r#""a2a.message.direct""#.into()), ("text", format!("\"{text}\""))];
        let mut add = |key, values: &[&str]| fields.push((key, values.choose(rng).unwrap().to_string()));
        add("from", &[r#""a""#, r#""ñ b""#]);
        add("to", &[r#""some-other-agent-id""#]);
        add("toAddress", &["null"]);
        add("id", &["7", "-1.5e3", r#""x\"""#, "null"]);
        add("data", &["null", "true", r#""}""#, r#"{"a": [1, {"b": "\"}"}]}"#]);
        fields.shuffle(rng);
        let space = ["", " ", "\r\n\t"].choose(rng).unwrap();
        let fields: Vec<_> =
            fields.iter().map(|(key, json)| format!("{space}\"{key}\"{space}:{space}{json}")).collect();
        format!("{space}{{{}{space}}}{space}", fields.join(","))
    }

    #[test]
    fn it_reads_the_usual_frames_and_never_differs_from_the_general_parser() {
        let mut rng = StdRng::seed_from_u64(1);
        for round in 0..30_000 {
            let mut frame = random_frame(&mut rng);
            let is_whole = round % 4 == 0;
            if !is_whole {
                let at = frame.floor_char_boundary(rng.random_range(0..frame.len()));
                let end = frame.ceil_char_boundary(at + rng.random_range(0..2));
                frame.replace_range(at..end, ["", "\"", "\\", "\n", ",", "}", "x", "0"].choose(&mut rng).unwrap());
            }
            let Some(scanned) = DirectFrame::scan(&frame) else {
                assert!(!is_whole, "{frame}");
                continue;
            };
            let (envelope, direct): (Envelope, Direct) =
                (json::parse(&frame, "").expect(&frame), json::parse(&frame, "").expect(&frame));
            let parsed = Message::direct(&direct, envelope.id.map(RawValue::get), None).unwrap();
            assert_eq!((scanned.from, format!("{:?}", scanned.message)), (&*direct.from, format!("{parsed:?}")));
        }
    }
}
