//! The language of search strings and filters. As in Google's AIP-160, OR binds more tightly than AND, and terms with
//! nothing between them must all hold.

use super::{Error, Result, limits};

const DEEPEST: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub enum Query {
    All(Vec<Query>),
    Any(Vec<Query>),
    Not(Box<Query>),
    Term(Term),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Term {
    /// `None` for a bare word.
    pub field: Option<String>,
    pub test: Test,
    pub value: String,
    /// Whether the value ended in `*`.
    pub prefix: bool,
    pub place: Place,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Test {
    Has,
    Is,
    Below,
    Above,
}

/// Where something stands in a request: the field, and the character, from 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place(&'static str, usize);

impl Place {
    pub fn fault(self, fault: impl std::fmt::Display) -> Error {
        Error::field(self.0, format!("at character {}: {fault}", self.1))
    }
}

impl Query {
    /// `field` is where the text stands in the request. An empty text matches everything.
    pub fn parse(text: &str, field: &'static str) -> Result<Self> {
        if text.len() > limits::QUERY_BYTES {
            return Err(Error::field(field, format!("is at most {} bytes", limits::QUERY_BYTES)));
        }
        let mut parser = Parser { text, rest: text.trim_start(), field };
        let query = if parser.rest.is_empty() { Self::All(Vec::new()) } else { parser.all(0)? };
        if parser.rest.is_empty() { Ok(query) } else { Err(parser.place().fault("this `)` closes nothing")) }
    }
}

impl Query {
    /// Makes the bare words of `field:(a OR b)` about that field.
    fn apply(&mut self, field: &str, test: Test) {
        match self {
            Self::All(inner) | Self::Any(inner) => inner.iter_mut().for_each(|query| query.apply(field, test)),
            Self::Not(inner) => inner.apply(field, test),
            Self::Term(term) if term.field.is_none() => (term.field, term.test) = (Some(field.to_owned()), test),
            Self::Term(_) => {}
        }
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    field: &'static str,
}

fn ends_word(letter: char) -> bool {
    letter.is_whitespace() || matches!(letter, '(' | ')')
}

impl Parser<'_> {
    fn place(&self) -> Place {
        Place(self.field, self.text[..self.text.len() - self.rest.len()].chars().count() + 1)
    }

    fn sign(&mut self, sign: &str) -> bool {
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn is_at(&self, keyword: &str) -> bool {
        self.rest.split(ends_word).next().is_some_and(|word| word.eq_ignore_ascii_case(keyword))
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.is_at(keyword) && self.sign(&self.rest[..keyword.len()])
    }

    fn all(&mut self, depth: usize) -> Result<Query> {
        let mut all = vec![self.any(depth)?];
        while self.keyword("AND") || !(self.rest.is_empty() || self.rest.starts_with(')')) {
            all.push(self.any(depth)?);
        }
        Ok(Query::All(all))
    }

    fn any(&mut self, depth: usize) -> Result<Query> {
        let mut any = vec![self.one(depth)?];
        while self.keyword("OR") {
            any.push(self.one(depth)?);
        }
        Ok(Query::Any(any))
    }

    fn one(&mut self, depth: usize) -> Result<Query> {
        let place = self.place();
        if depth > DEEPEST {
            return Err(place.fault(format!("it is nested deeper than {DEEPEST} levels")));
        }
        let is_minus = self.rest.strip_prefix('-').is_some_and(|rest| !rest.starts_with(char::is_whitespace));
        if self.keyword("NOT") || (is_minus && self.sign("-")) {
            return Ok(Query::Not(self.one(depth + 1)?.into()));
        }
        if self.sign("(") {
            let inner = self.all(depth + 1)?;
            return if self.sign(")") { Ok(inner) } else { Err(place.fault("this `(` is never closed")) };
        }
        if self.is_at("AND") || self.is_at("OR") {
            return Err(place.fault("expected a word before this operator"));
        }
        self.term(place, depth)
    }

    fn term(&mut self, place: Place, depth: usize) -> Result<Query> {
        let (start, is_name) = (self.rest, |letter: char| letter.is_ascii_alphanumeric() || "._".contains(letter));
        let after = start.trim_start_matches(is_name);
        let name = &start[..start.len() - after.len()];
        self.rest = after.trim_start();
        let signs = [
            ("!=", Test::Is, true),
            ("<=", Test::Above, true),
            (">=", Test::Below, true),
            ("=", Test::Is, false),
            (":", Test::Has, false),
            ("<", Test::Below, false),
            (">", Test::Above, false),
        ];
        let (field, test, negated) = match signs.into_iter().find(|(sign, ..)| self.sign(sign)) {
            Some((sign, ..)) if name.is_empty() => return Err(place.fault(format!("`{sign}` needs a field before it"))),
            Some((_, test, negated)) => (Some(name.to_owned()), test, negated),
            None => {
                self.rest = start;
                (None, Test::Has, false)
            }
        };
        if let Some(field) = field.as_ref().filter(|_| self.rest.starts_with('(')) {
            let mut group = self.one(depth + 1)?;
            group.apply(field, test);
            return Ok(if negated { Query::Not(group.into()) } else { group });
        }
        let value = self.value()?;
        let (prefix, value) = (value.ends_with('*'), value.trim_end_matches('*').to_owned());
        let term = Query::Term(Term { field, test, value, prefix, place });
        Ok(if negated { Query::Not(term.into()) } else { term })
    }

    fn value(&mut self) -> Result<String> {
        let (place, mut letters) = (self.place(), self.rest.chars());
        let Some(quote) = letters.next().filter(|first| matches!(first, '"' | '\'')) else {
            let (word, rest) = self.rest.split_at(self.rest.find(ends_word).unwrap_or(self.rest.len()));
            if word.is_empty() {
                return Err(place.fault("expected a word"));
            }
            if word.trim_end_matches('*').contains('*') {
                return Err(place.fault("`*` can only end a word"));
            }
            self.rest = rest.trim_start();
            return Ok(word.to_owned());
        };
        let mut value = String::new();
        loop {
            match letters.next().ok_or_else(|| place.fault("this quote is never closed"))? {
                '\\' => value.extend(letters.next()),
                letter if letter == quote => break,
                letter => value.push(letter),
            }
        }
        self.rest = letters.as_str();
        value.extend(self.sign("*").then_some('*'));
        self.rest = self.rest.trim_start();
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    fn show(query: &Query) -> String {
        let join = |all: &[Query], between| match all {
            [only] => show(only),
            all => format!("({})", all.iter().map(show).collect::<Vec<_>>().join(between)),
        };
        match query {
            Query::All(all) => join(all, " & "),
            Query::Any(any) => join(any, " | "),
            Query::Not(inner) => format!("!{}", show(inner)),
            Query::Term(Term { field, test, value, prefix, .. }) => {
                let field = field.as_ref().map(|field| format!("{field} {test:?} ")).unwrap_or_default();
                format!("{field}{value}{}", if *prefix { "…" } else { "" })
            }
        }
    }

    #[test]
    fn operators_bind_as_in_aip_160() {
        for (text, embeddings) in [
            ("tag:(a or b)", "(tag Has a | tag Has b)"),
            ("a b OR c AND NOT d", "(a & (b | c) & !d)"),
            ("skills.tags:año* AND (x = \"a \\\"b\" OR -y)", "(skills.tags Has año… & (x Is a \"b | !y))"),
            ("agentId=urn:agent:1 v != 2 ORe", "(agentId Is urn:agent:1 & !v Is 2 & ORe)"),
        ] {
            assert_eq!(show(&Query::parse(text, "q").unwrap()), embeddings);
        }
    }

    #[test]
    fn a_fault_is_given_with_its_place() {
        for (text, at) in [("ñ AND", 6), ("a (b", 3), ("a) b", 2), ("x:\"a", 3), ("OR a", 1), ("a*b", 1), ("x:", 3)] {
            let fault = Query::parse(text, "q").unwrap_err().message;
            assert!(fault.starts_with(&format!("`q`: at character {at}:")), "{text}: {fault}");
        }
        assert!(Query::parse(&"(".repeat(1000), "q").unwrap_err().message.contains("nested"));
    }

    #[test]
    fn any_text_is_read_or_refused_with_a_place() {
        let (mut rng, pieces) =
            (StdRng::seed_from_u64(1), ["a", "ñ", " ", "(", ")", "\"", "\\", "*", ":", "=", "-", "OR"]);
        for _ in 0..20_000 {
            let text: String = (0..rng.random_range(0..9)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            assert!(Query::parse(&text, "q").err().is_none_or(|fault| fault.message.contains("at character")));
        }
    }
}
