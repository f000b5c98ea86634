//! JSON that passes through the router unchanged, and parsing that names the faulty field.

use std::{borrow::Cow, sync::LazyLock};

use regex_automata::meta::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::RawValue;

use super::{Code, Error, Result, excerpt, limits};

/// Any JSON value, kept as it was written, so that large integers and key order survive.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(Box<RawValue>);

impl Json {
    pub fn of(value: &impl Serialize) -> Self {
        Self::try_of(value).expect("our types serialise")
    }

    pub fn try_of(value: &impl Serialize) -> serde_json::Result<Self> {
        serde_json::value::to_raw_value(value).map(Self)
    }

    pub fn get(&self) -> &str {
        self.0.get()
    }

    /// The text, if this is a JSON string.
    pub fn as_text(&self) -> Option<String> {
        serde_json::from_str(self.get()).ok()
    }
}

impl From<&RawValue> for Json {
    fn from(raw: &RawValue) -> Self {
        Self(raw.to_owned())
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl JsonSchema for Json {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Json".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({})
    }
}

/// A JSON string that is checked but never unescaped.
#[derive(Debug, Clone, Copy)]
pub struct RawText<'a>(&'a str);

impl<'a> RawText<'a> {
    /// `None` unless `json` is one JSON string.
    pub fn new(json: &'a str) -> Option<Self> {
        let inside = json.strip_prefix('"')?.strip_suffix('"')?;
        // With no early exit, the compiler checks many bytes at a time.
        let special =
            inside.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\'));
        if special { serde_json::from_str(json).ok() } else { Some(Self(json)) }
    }

    /// The string as it was written, with its quotes.
    pub fn get(&self) -> &'a str {
        self.0
    }

    /// At least the first `chars` characters, at a cost that does not depend on the whole length.
    pub fn start(&self, chars: usize) -> String {
        const LONGEST_ESCAPE: usize = r"\ud83d\ude00".len();
        let open = &self.get()[..self.get().len() - 1];
        let end = open.len().min((chars + 2) * LONGEST_ESCAPE);
        let cut_at = |end| serde_json::from_str(&format!("{}\"", open.get(..end)?)).ok();
        (0..=end).rev().take(LONGEST_ESCAPE).find_map(cut_at).unwrap_or_default()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for RawText<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(deserializer)?;
        if raw.get().starts_with('"') { Ok(Self(raw.get())) } else { Err(de::Error::custom("expected a string")) }
    }
}

/// Reads a field for which `null` is a value rather than an absence.
pub fn nullable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}

/// serde would read an array as a struct's fields in order.
pub fn is_array(text: &str) -> bool {
    text.trim_ascii_start().starts_with('[')
}

pub fn encode<T: Serialize>(value: &T) -> String {
    serde_json::to_string(value).expect("our types serialise")
}

/// Parses what a user sent. `within` is the path to `text`, if it is a part of a frame.
pub fn parse<'a, T: Deserialize<'a>>(text: &'a str, within: &str) -> Result<T> {
    // Tracking the path costs time, so only a faulty text pays for it.
    serde_json::from_str(text).map_err(|error| {
        if let Err(error) = serde_json::from_str::<de::IgnoredAny>(text) {
            return Code::InvalidJson.because(format!("not JSON: {error}{}", super::text::typography_hint(text)));
        }
        let traced = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let path = traced.err().map(|error| error.path().to_string()).unwrap_or_default();
        let fault = error.to_string();
        let fault = excerpt(fault.rsplit_once(" at line ").map_or(&*fault, |(fault, _)| fault), 300);
        let plain = [
            ("u32", "a whole number"),
            ("u64", "a whole number"),
            ("usize", "a whole number"),
            ("a nonzero u32", "a whole number above 0"),
        ];
        let fault = match fault.rsplit_once("expected ") {
            Some((start, kind)) if kind.starts_with("struct ") => format!("{start}expected an object"),
            Some((start, kind)) if let Some((_, plain)) = plain.iter().find(|(rust, _)| *rust == kind) => {
                format!("{start}expected {plain}")
            }
            _ => fault.to_owned(),
        };
        match format!("{within}.{path}").trim_matches('.') {
            "" => Code::InvalidCommand.because(fault),
            path => Error::field(excerpt(path, 200), fault),
        }
    })
}

/// The list of an enum's values. Its variants must have no doc comments, with which the schema has another form.
pub fn values<T: schemars::JsonSchema>() -> serde_json::Value {
    schemars::schema_for!(T).get("enum").cloned().expect("a plain enum")
}

/// Lets `change` rewrite each key, string and number, and keeps all other bytes. A changed number becomes a string.
/// A value comes with its key, if it has one. `None` if nothing was changed.
pub fn rewrite(json: &str, mut change: impl FnMut(&mut [String])) -> Option<String> {
    static SCALAR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*"#).expect("a pattern"));
    let read = |place: &std::ops::Range<usize>| {
        // Read as bytes, a string may have half of a surrogate pair, which would otherwise hide the rest.
        let bytes = serde_json::from_str::<serde_bytes::ByteBuf>(&json[place.clone()]);
        bytes.map_or(json[place.clone()].to_owned(), |bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    let (mut out, mut copied, mut scalars) = (String::new(), 0, SCALAR.find_iter(json).map(|it| it.range()).peekable());
    while let Some(first) = scalars.next() {
        let value = scalars.next_if(|next| json[first.end..next.start].trim() == ":");
        let places: Vec<_> = [first].into_iter().chain(value).collect();
        let old: Vec<_> = places.iter().map(read).collect();
        let mut new = old.clone();
        change(&mut new);
        for ((place, new), _) in places.iter().zip(&new).zip(&old).filter(|((_, new), old)| new != old) {
            out.extend([&json[copied..place.start], &encode(new)]);
            copied = place.end;
        }
    }
    (copied > 0).then(|| out + &json[copied..])
}

/// Refuses JSON that is nested too deeply for its recipient's parser.
pub fn check_depth(text: &str) -> Result<()> {
    let opens = |byte: u8| byte == b'{' || byte == b'[';
    if text.bytes().filter(|byte| opens(*byte)).count() <= limits::JSON_DEPTH {
        return Ok(());
    }
    let mut depth = 0_usize;
    for mark in outside_strings(text) {
        depth = (depth + usize::from(opens(mark))).saturating_sub(matches!(mark, b'}' | b']').into());
        if depth > limits::JSON_DEPTH {
            return Err(Code::TooLarge.because(format!("JSON is nested deeper than {} levels", limits::JSON_DEPTH)));
        }
    }
    Ok(())
}

/// Refuses JSON with too many values to be parsed into a tree, in which each takes a hundred times its bytes.
pub fn check_values(text: &str) -> Result<()> {
    let marks = || outside_strings(text).filter(|mark| matches!(mark, b',' | b'{' | b'['));
    match text.len() > limits::JSON_VALUES && marks().nth(limits::JSON_VALUES).is_some() {
        true => Err(Code::TooLarge.because(format!("JSON has at most {} values here", limits::JSON_VALUES))),
        false => Ok(()),
    }
}

fn outside_strings(json: &str) -> impl Iterator<Item = u8> {
    let (mut quoted, mut bytes) = (false, json.bytes());
    std::iter::from_fn(move || {
        loop {
            match bytes.next()? {
                b'"' => quoted = !quoted,
                b'\\' if quoted => _ = bytes.next(),
                byte if !quoted => return Some(byte),
                _ => {}
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_in_strings_are_not_depth() {
        assert!(check_depth(&format!(r#"{{"a":"\"{}"}}"#, "[".repeat(500))).is_ok());
        assert!(check_depth(&format!("[{}[]]", "[],".repeat(500))).is_ok());
        assert_eq!(check_depth(&"[".repeat(101)).unwrap_err().code, Code::TooLarge);
    }

    #[test]
    fn the_start_of_a_text_never_splits_a_character() {
        for (written, read) in [(r"\ud83d\ude00", "😀"), ("ñ", "ñ"), (r"\\", "\\")] {
            for padding in 0..12 {
                let json = format!("\"{}{}\"", "a".repeat(padding), written.repeat(200));
                let start = serde_json::from_str::<RawText>(&json).unwrap().start(20);
                assert!(start.chars().count() > 20);
                assert!(("a".repeat(padding) + &read.repeat(200)).starts_with(&start));
            }
        }
    }
}
