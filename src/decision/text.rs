//! Cuts Spanish and English text into clauses and words that can be compared.

use std::sync::LazyLock;

use foldhash::HashSet;
use rust_stemmers::{Algorithm, Stemmer};

use crate::model::{
    excerpt,
    text::{fold, split_words},
};

const CONJUNCTIONS: [&str; 12] =
    ["y", "e", "con", "ademas", "tambien", "luego", "and", "with", "plus", "then", "also", "additionally"];
/// A clause with nothing but these asks for nothing.
const COURTESIES: &str = "hola buenos buenas dias tardes noches gracias muchas favor saludos necesito necesitamos quiero \
                          queremos hello hi hey good morning thanks thank please regards need want";
/// Only the beginning of a very long text is searched for, which bounds the work.
const MOST_WORDS: usize = 256;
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

pub fn distinct_words(text: &str) -> Vec<Word> {
    let mut seen = HashSet::default();
    words(excerpt(text, 16 * MOST_WORDS))
        .into_iter()
        .filter(|word| seen.insert(word.stems.clone()))
        .take(MOST_WORDS)
        .collect()
}

/// A name like `createPullRequest` or `pdf_forms`, as words.
pub fn spaced(name: &str) -> String {
    let letters: Vec<_> = name.trim().chars().collect();
    let mut spaced = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let is =
            |at: Option<usize>, test: fn(char) -> bool| at.and_then(|at| letters.get(at)).is_some_and(|it| test(*it));
        let ends_capitals =
            is(at.checked_sub(1), char::is_uppercase) && [1, 2].iter().all(|on| is(Some(at + on), char::is_lowercase));
        spaced.extend(
            (letter.is_uppercase() && (is(at.checked_sub(1), char::is_lowercase) || ends_capitals)).then_some(' '),
        );
        spaced.push(if matches!(letter, '_' | '-') { ' ' } else { *letter });
    }
    spaced
}

/// The parts of a project that say something, as they were written. Where there are more than `most`, neighbours join.
pub fn clauses(project: &str, most: usize) -> Vec<String> {
    let mut clauses = Vec::new();
    for sentence in project.split([',', ';', '\n']) {
        let mut clause = Vec::new();
        for token in sentence.split_whitespace() {
            let unquoted = token.trim_end_matches('"');
            let bare = unquoted.trim_end_matches(['.', ':', '?', '!']);
            let joins = CONJUNCTIONS.contains(&&*fold(bare)) || matches!(bare, "/" | "|" | "•" | "+");
            let is_bullet = clause.is_empty() && matches!(bare, "-" | "*");
            clause.extend((!joins && !is_bullet).then_some(bare));
            if joins || bare.len() < unquoted.len() {
                clauses.push(std::mem::take(&mut clause).join(" "));
            }
        }
        clauses.push(clause.join(" "));
    }
    clauses.retain(|clause| {
        let is_filler = |word: &str| STOP_WORDS.contains(word) || COURTESIES.split_whitespace().any(|it| it == word);
        split_words(&fold(clause)).any(|word| !is_filler(word) && word.parse::<u8>().is_err())
    });
    clauses.chunks(clauses.len().div_ceil(most).max(1)).map(|neighbours| neighbours.join(", ")).collect()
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
            clauses("Una web en Node.js con API, cursos y reportes.", 9),
            ["Una web en Node.js", "API", "cursos", "reportes"]
        );
    }

    #[test]
    fn greetings_are_no_parts_and_lists_on_one_line_are_split() {
        assert_eq!(clauses("Hola, buenos días. Necesito: app / CI/CD • logo. ¡Gracias!", 16), ["app", "CI/CD", "logo"]);
    }
}
