//! What a rule looks for, and whether the end of a text could be the beginning of that.

use std::ops::Range;

use parking_lot::Mutex;
use regex_automata::{
    Anchored, Input, MatchKind,
    hybrid::dfa::{Cache, DFA},
    meta::Regex,
};
use serde::Deserialize;

/// An unfinished match is looked for this far back, and further only where one has been found that could grow.
const LOOK_BACK: usize = 2048;

/// Each form of credential, as its issuer makes it. `~` is the edge of a word.
const CREDENTIALS: [&str; 14] = [
    r"~(?:AKIA|ASIA)[0-9A-Z]{16}~",
    r"~(?:gh[pousr]|hf|npm)_[A-Za-z0-9]{30,}",
    r"~github_pat_[A-Za-z0-9_]{22,}",
    r"~(?:glpat|sk)-[A-Za-z0-9_-]{20,}",
    r"~xox[abeprs]-[A-Za-z0-9-]{10,}",
    r"~[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
    r"~AIza[A-Za-z0-9_-]{35}",
    r"~a2a_[0-9a-f]{48}",
    r"~eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[^-]|-[^-])*(?:-----END [A-Z ]*PRIVATE KEY-----)?",
    r"~Bearer [A-Za-z0-9._\x7e+/-]{20,}=*",
    r"(?i:authorization: basic) [A-Za-z0-9+/]{8,}=*",
    r"://[^\s:/@]*:[^\s/@]+@",
    r#"(?i:password|passwd|contraseña|secret|api[_-]?key|access[_-]?key)["']? ?[=:] ?["']?[^\s"']*[0-9][^\s"']*"#,
];
const CARDS: &str = r"~(?:[2-6][0-9]{12,18}|[2-6][0-9]{3}(?:[ -][0-9]{4}){3}|3[0-9]{3}[ -][0-9]{6}[ -][0-9]{4,5})~";
const EMAILS: &str = r"[A-Za-zÀ-ɏ0-9._%+-]+@(?:[A-Za-zÀ-ɏ0-9-]+\.)+[A-Za-z]{2,}";

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Detector {
    Credentials,
    Cards,
    Emails,
}

impl Detector {
    pub fn name(self) -> &'static str {
        ["credentials", "cards", "emails"][self as usize]
    }

    pub fn pattern(self) -> Pattern {
        let written = [&CREDENTIALS.join("|"), CARDS, EMAILS][self as usize].replace('~', r"(?-u:\b)");
        let pattern = Pattern::new(&written).expect("our pattern");
        if self == Self::Cards { Pattern { confirms: is_card, ..pattern } } else { pattern }
    }
}

/// It passes Luhn's check, and is not a part of a decimal number.
fn is_card(text: &str, found: Range<usize>) -> bool {
    let (before, after) = (&text.as_bytes()[..found.start], &text.as_bytes()[found.end..]);
    let digits = text[found].bytes().rev().filter(u8::is_ascii_digit).map(|digit| u32::from(digit - b'0'));
    let sum: u32 =
        digits.zip([1, 2].into_iter().cycle()).map(|(digit, weight)| digit * weight % 10 + digit * weight / 10).sum();
    sum.is_multiple_of(10) && !matches!(before, [.., b'0'..=b'9', b'.']) && !matches!(after, [b'.', b'0'..=b'9', ..])
}

pub struct Pattern {
    regex: Regex,
    confirms: fn(&str, Range<usize>) -> bool,
    automaton: DFA,
    states: Mutex<Cache>,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, String> {
        let regex = Regex::new(pattern).map_err(|error| match error.syntax_error() {
            Some(syntax) => {
                syntax.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
            }
            None => "it is too large".to_owned(),
        })?;
        if regex.is_match("") {
            return Err("it matches an empty text".to_owned());
        }
        let config =
            DFA::config().match_kind(MatchKind::All).unicode_word_boundary(true).skip_cache_capacity_check(true);
        let automaton = DFA::builder().configure(config).build(pattern).map_err(|error| error.to_string())?;
        Ok(Self { regex, confirms: |_, _| true, states: automaton.create_cache().into(), automaton })
    }

    pub fn matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        let mut from = 0;
        std::iter::from_fn(move || {
            while from < text.len() {
                let found = self.regex.find(Input::new(text).range(from..))?.range();
                let is_real = !found.is_empty() && (self.confirms)(text, found.clone());
                from = if is_real { found.end } else { found.start + 1 };
                if is_real {
                    return Some(found);
                }
            }
            None
        })
    }

    /// The first place at which a match could begin that more text would complete or lengthen.
    pub fn unfinished(&self, text: &str) -> Option<usize> {
        let states = &mut *self.states.lock();
        // The automaton gives up on a Unicode word's edge beside a letter that is not ASCII, which counts as a maybe.
        let mut may_go_on = |start: usize| {
            let input = Input::new(text).range(start..).anchored(Anchored::Yes);
            let Ok(mut state) = self.automaton.start_state_forward(states, &input) else { return true };
            for byte in &text.as_bytes()[start..] {
                match self.automaton.next_state(states, state, *byte) {
                    Ok(next) if next.is_dead() => return false,
                    Ok(next) if !next.is_quit() => state = next,
                    _ => return true,
                }
            }
            true
        };
        let near = text.len().saturating_sub(LOOK_BACK);
        let earlier = self.matches(text).map(|found| found.start).take_while(|start| *start < near);
        earlier.chain(near..text.len()).find(|start| text.is_char_boundary(*start) && may_go_on(*start))
    }
}
