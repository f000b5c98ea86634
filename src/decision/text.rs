//! Cuts Spanish and English text into clauses and words that can be compared.

use std::sync::LazyLock;

use foldhash::HashSet;
use rust_stemmers::{Algorithm, Stemmer};

use crate::model::text::{fold, split_words};

const CONJUNCTIONS: [&str; 7] = ["y", "e", "con", "and", "with", "plus", "then"];
const LONGEST_WORD: usize = 64;

static STOP_WORDS: LazyLock<HashSet<String>> =
    LazyLock::new(|| ["es", "en"].into_iter().flat_map(stop_words::get).map(|word| fold(word)).collect());

pub struct Word {
    /// In lower case, without accents.
    pub text: String,
    /// Its Spanish and its English stem, since a text's language is not known, and many texts mix the two.
    pub stems: [String; 2],
}

pub fn words(text: &str) -> Vec<Word> {
    let (spanish, english) = (Stemmer::create(Algorithm::Spanish), Stemmer::create(Algorithm::English));
    let word = |text: &str| {
        // The Spanish stemmer knows this ending only with its accent.
        let accented = text.strip_suffix("cion").map_or_else(|| text.to_owned(), |start| format!("{start}ción"));
        Word { stems: [fold(&spanish.stem(&accented)), english.stem(text).into_owned()], text: text.to_owned() }
    };
    let is_meaningful = |word: &&str| (1..=LONGEST_WORD).contains(&word.len()) && !STOP_WORDS.contains(*word);
    split_words(&fold(text)).filter(is_meaningful).map(word).collect()
}

/// The parts of a project, as they were written.
pub fn clauses(project: &str) -> Vec<String> {
    let mut clauses = Vec::new();
    for sentence in project.split([',', ';', '\n']) {
        let mut clause = Vec::new();
        for token in sentence.split_whitespace() {
            let bare = token.trim_end_matches(['.', ':', '?', '!']);
            let joins = CONJUNCTIONS.contains(&&*bare.to_lowercase());
            clause.extend((!joins).then_some(bare));
            if joins || bare.len() < token.len() {
                clauses.push(std::mem::take(&mut clause).join(" "));
            }
        }
        clauses.push(clause.join(" "));
    }
    clauses.retain(|clause| !clause.is_empty());
    clauses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms_of_a_word_share_a_stem_with_or_without_accents() {
        for (one, other) in [
            ("APIs", "api"),
            ("académica", "ACADEMICOS"),
            ("traducción", "traducciones"),
            ("facturacion", "facturar"),
            ("testing", "tests"),
        ] {
            let (one, other) = (words(one).remove(0), words(other).remove(0));
            assert!(one.stems.iter().any(|stem| other.stems.contains(stem)), "{} and {}", one.text, other.text);
        }
    }

    #[test]
    fn a_project_splits_at_punctuation_and_conjunctions() {
        assert_eq!(
            clauses("Una web en Node.js con API, cursos y reportes."),
            ["Una web en Node.js", "API", "cursos", "reportes"]
        );
    }
}
