//! Text as people write and save it.

use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

use super::{Code, Result};

/// In lower case, and without accents.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.nfkd().filter(|letter| !is_combining_mark(*letter)).flat_map(char::to_lowercase).collect()
}

/// The runs of letters and digits.
pub fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// UTF-8, or whatever a byte order mark says. `what` names the bytes in the error.
pub fn decode(bytes: &[u8], what: &str) -> Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Code::InvalidJson.because(format!("{what} is not UTF-8"))),
    }
}
