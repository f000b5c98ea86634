//! Text as people write and save it.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

use super::{Code, Result, json::CURLY};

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
        (text, _, false) if text.chars().take(2).any(|letter| letter == '\0') => {
            Err(Code::InvalidJson.because(format!("{what} is not UTF-8; UTF-16 needs a byte order mark")))
        }
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Code::InvalidJson.because(format!("{what} is not UTF-8"))),
    }
}

/// Protobuf's JSON allows either alphabet, with or without padding.
pub fn from_base64(text: &str) -> Result<Vec<u8>, base64::DecodeError> {
    let config = GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let letters = if text.contains(['-', '_']) { &alphabet::URL_SAFE } else { &alphabet::STANDARD };
    GeneralPurpose::new(letters, config).decode(text.replace(['\n', '\r'], ""))
}

/// For YAML and `.env`, where a value in curly quotes is valid, and would silently have them as a part of it.
pub fn check_quotes(text: &str) -> Result<()> {
    let opens_a_value = |line: &str| {
        line.match_indices(CURLY).any(|(at, _)| {
            let before = line[..at].trim_end();
            // One that is within straight quotes is meant.
            (before.ends_with([':', '=', '[', ',']) || before.trim_start() == "-")
                && !before.contains('#')
                && before.matches(['"', '\'']).count().is_multiple_of(2)
        })
    };
    match text.lines().position(opens_a_value) {
        Some(index) => {
            Err(Code::InvalidCommand
                .because(format!("line {}: a value is in curly quotes; use straight ones", index + 1)))
        }
        None => Ok(()),
    }
}
