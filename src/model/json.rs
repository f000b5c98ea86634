//! The protocol's JSON, and rewriting the texts in it.

use std::sync::LazyLock;

pub use a2a_router_protocol::json::*;
use regex_automata::meta::Regex;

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
