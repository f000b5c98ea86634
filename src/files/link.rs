//! A file's id and secret as they stand in its URL, and finding them in what is sent.
//!
//! They use no character that JSON or a URL would escape, so a message is searched as it was written. The host is
//! left out of it, since a router may be reached by several names.

use std::{fmt, sync::LazyLock};

use memchr::memmem::Finder;

use crate::model::{
    a2a::Part,
    file::FileRecord,
    json::Json,
    user::{random_token, token_hash},
};

pub const PATH: &str = "/api/files";

const PREFIX: &str = "a2afile_";
const ID_BYTES: usize = PREFIX.len() + 32;
const SECRET_BYTES: usize = 48;
pub(super) const LINK_BYTES: usize = ID_BYTES + 1 + SECRET_BYTES;

static PREFIXES: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(PREFIX));

/// The last segment of a file's URL: `ID.SECRET`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link<'a> {
    pub id: &'a str,
    pub secret: &'a str,
}

impl<'a> Link<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let is_hex = |digits: &str| digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        let (id, secret) = text.split_once('.')?;
        let has_lengths = id.len() == ID_BYTES && secret.len() == SECRET_BYTES;
        (has_lengths && is_hex(id.strip_prefix(PREFIX)?) && is_hex(secret)).then_some(Self { id, secret })
    }

    pub fn all_in(text: &'a str) -> impl Iterator<Item = Link<'a>> {
        PREFIXES.find_iter(text.as_bytes()).filter_map(move |start| Link::parse(text.get(start..start + LINK_BYTES)?))
    }

    /// Digests are compared, so that the time taken says nothing of the secret.
    pub(super) fn opens(self, file: &FileRecord) -> bool {
        self.id == file.id && token_hash(self.secret) == token_hash(&file.secret)
    }
}

impl fmt::Display for Link<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.id, self.secret)
    }
}

/// The id made of the first 16 of these bytes.
pub(super) fn file_id(bytes: &[u8]) -> String {
    format!("{PREFIX}{}", hex::encode(&bytes[..16]))
}

pub(super) fn new_secret() -> String {
    random_token("")
}

/// Whether text or JSON has what looks like a file's URL.
#[inline]
pub fn is_named_in(text: &str) -> bool {
    text.len() >= LINK_BYTES && PREFIXES.find(text.as_bytes()).is_some() && Link::all_in(text).next().is_some()
}

/// The end of a text that comes in chunks, in which a file's URL may have begun.
#[derive(Debug, Clone, Default)]
pub struct TextEnd(String);

impl TextEnd {
    /// The text around the start of `parts`, if a URL ends there that began before.
    pub fn split_link(&self, parts: &[Part]) -> Option<Part> {
        let start = parts.first()?.text.as_deref()?;
        let start = &start[..start.floor_char_boundary(LINK_BYTES - 1)];
        let joined = (self.0.len() + start.len() >= LINK_BYTES).then(|| [&*self.0, start].concat())?;
        is_named_in(&joined).then(|| Part::text(joined))
    }

    pub fn push(&mut self, parts: &[Part]) {
        let last_bytes = |text: &str| text.ceil_char_boundary(text.len().saturating_sub(LINK_BYTES - 1));
        for text in parts.iter().filter_map(|part| part.text.as_deref()) {
            self.0.push_str(&text[last_bytes(text)..]);
            self.0.drain(..last_bytes(&self.0));
        }
    }

    pub fn into_part(self) -> Part {
        Part::text(self.0)
    }
}

/// Whether a part has what looks like a file's URL: as its `url`, or within its `text` or `data`.
pub fn names_a_file(parts: &[Part]) -> bool {
    parts.iter().flat_map(texts).any(is_named_in)
}

pub(super) fn texts(part: &Part) -> impl Iterator<Item = &str> {
    [part.url.as_deref(), part.text.as_deref(), part.data.as_ref().map(Json::get)].into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_found_in_text_and_in_escaped_json_but_an_id_alone_is_not() {
        let (id, secret) = (file_id(&[7; 16]), new_secret());
        let url = format!("https://router.example.com{PATH}/{id}.{secret}");
        for text in [url.clone(), format!("See {url}."), format!(r#"{{"at":"{}"}}"#, url.replace('/', r"\/"))] {
            assert_eq!(Link::all_in(&text).map(|link| link.secret).collect::<Vec<_>>(), [secret.as_str()]);
            assert!(names_a_file(&[Part::text(text)]));
        }
        for text in [format!("{id} {}", "ñ".repeat(60)), url[..url.len() - 1].to_owned(), String::new()] {
            assert!(!is_named_in(&text), "{text}");
        }
    }
}
