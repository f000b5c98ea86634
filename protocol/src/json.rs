//! JSON that passes through the router unchanged, and parsing that names the faulty field.

use std::borrow::Cow;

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

/// Any JSON value, borrowed from the frame that it came in where that outlives it.
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub struct RawJson<'a>(Cow<'a, RawValue>);

impl RawJson<'_> {
    pub fn get(&self) -> &str {
        self.0.get()
    }

    pub fn into_owned(self) -> RawJson<'static> {
        RawJson(Cow::Owned(self.0.into_owned()))
    }
}

impl From<Json> for RawJson<'_> {
    fn from(json: Json) -> Self {
        Self(Cow::Owned(json.0))
    }
}

impl From<RawJson<'_>> for Json {
    fn from(raw: RawJson) -> Self {
        Self(raw.0.into_owned())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for RawJson<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|raw| Self(Cow::Borrowed(raw)))
    }
}

/// A JSON string that is checked but never unescaped.
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub struct RawText<'a>(RawJson<'a>);

impl<'a> RawText<'a> {
    pub fn of(text: &str) -> Self {
        Self(Json::of(&text).into())
    }

    /// `None` unless `json` is a string.
    pub fn new(json: RawJson<'a>) -> Option<Self> {
        json.get().starts_with('"').then_some(Self(json))
    }

    /// The string as it was written, with its quotes.
    pub fn get(&self) -> &str {
        self.0.get()
    }

    pub fn into_json(self) -> RawJson<'a> {
        self.0
    }

    pub fn into_owned(self) -> RawText<'static> {
        RawText(self.0.into_owned())
    }
}

/// At least the first `chars` characters of a JSON string, at a cost that does not depend on the whole length.
pub fn start_of_text(json: &str, chars: usize) -> String {
    const LONGEST_ESCAPE: usize = r"\ud83d\ude00".len();
    let open = &json[..json.len() - 1];
    let end = open.len().min((chars + 2) * LONGEST_ESCAPE);
    let cut_at = |end| serde_json::from_str(&format!("{}\"", open.get(..end)?)).ok();
    (0..=end).rev().take(LONGEST_ESCAPE).find_map(cut_at).unwrap_or_default()
}

impl<'de: 'a, 'a> Deserialize<'de> for RawText<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(RawJson::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("expected a string"))
    }
}

/// A message's text passes the router as it was written, so it may have half of a surrogate pair.
pub fn lossy_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    serde_bytes::ByteBuf::deserialize(deserializer).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

pub fn owned_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RawText<'static>, D::Error> {
    RawText::deserialize(deserializer).map(RawText::into_owned)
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
            return Code::InvalidJson.because(format!("not JSON: {error}{}", typography_hint(text)));
        }
        let traced = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let path = traced.err().map(|error| error.path().to_string()).unwrap_or_default();
        let fault = error.to_string();
        let fault = excerpt(fault.rsplit_once(" at line ").map_or(&*fault, |(fault, _)| fault), 300);
        let plain = [
            ("u32", "a whole number from 0 to 4294967295"),
            ("u64", "a whole number"),
            ("usize", "a whole number"),
            ("a nonzero u32", "a whole number from 1 to 4294967295"),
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

/// What a word processor puts in place of straight quotes.
pub const CURLY: [char; 4] = ['“', '”', '‘', '’'];

/// To add to a parser's complaint, where an editor's typography may be its cause.
pub fn typography_hint(text: &str) -> &'static str {
    if text.contains(CURLY) || text.contains('\u{a0}') {
        "; the text has curly quotes or no-break spaces, which may be the cause"
    } else {
        ""
    }
}

/// The list of an enum's values. Its variants must have no doc comments, with which the schema has another form.
pub fn values<T: schemars::JsonSchema>() -> serde_json::Value {
    schemars::schema_for!(T).get("enum").cloned().expect("a plain enum")
}

/// Refuses JSON that is nested too deeply for its recipient's parser.
pub fn check_depth(text: &str) -> Result<()> {
    let opens = |byte: u8| byte == b'{' || byte == b'[';
    if text.len() <= limits::JSON_DEPTH || text.bytes().filter(|byte| opens(*byte)).count() <= limits::JSON_DEPTH {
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

/// Roughly how many values stand within the first `levels` of nesting.
pub fn count_values(text: &str, levels: usize) -> usize {
    let mut depth = 0_usize;
    let is_counted = |mark: &u8| {
        depth = (depth + usize::from(matches!(mark, b'{' | b'['))).saturating_sub(matches!(mark, b'}' | b']').into());
        matches!(mark, b',' | b'{' | b'[') && depth <= levels
    };
    outside_strings(text).filter(is_counted).count()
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
                let start = start_of_text(&json, 20);
                assert!(start.chars().count() > 20);
                assert!(("a".repeat(padding) + &read.repeat(200)).starts_with(&start));
            }
        }
    }
}
