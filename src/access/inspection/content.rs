//! The texts within what agents and callers send.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::model::{
    a2a::{Artifact, Message, Part},
    json::{self, Json},
};

/// Gets each run of texts that a reader would join.
pub type Visit<'a> = &'a mut dyn FnMut(&mut [&mut String]);

pub trait Content {
    fn visit(&mut self, visit: Visit);

    /// All of it, a line for each run.
    fn text(&mut self) -> String {
        let mut all = String::new();
        self.visit(&mut |run| {
            all.extend((!all.is_empty() && !run.is_empty()).then_some('\n'));
            all.extend(run.iter().map(|text| text.as_str()));
        });
        all
    }
}

impl Content for String {
    fn visit(&mut self, visit: Visit) {
        visit(&mut [self]);
    }
}

impl Content for Json {
    fn visit(&mut self, visit: Visit) {
        if let Some(changed) = json::rewrite(self.get(), |texts| visit_member(texts, visit)) {
            *self = serde_json::from_str(&changed).expect("only scalars were replaced");
        }
    }
}

/// A key and its value read as `key: value`. Where a match spans the two, the key stays and the value gets the mark.
fn visit_member(texts: &mut [String], visit: Visit) {
    let [key, value] = texts else { return texts.iter_mut().for_each(|text| text.visit(visit)) };
    let (named, mut colon) = (key.clone(), ": ".to_owned());
    visit(&mut [key, &mut colon, value]);
    if let Some(mark) = key.rfind(super::MARK).filter(|_| colon.is_empty()) {
        value.insert_str(0, &key.split_off(mark));
        if named.starts_with(&**key) {
            *key = named;
        }
    } else if colon != ": " {
        value.insert_str(0, colon.trim_start_matches([':', ' ']));
    }
}

impl<T: Content> Content for Option<T> {
    fn visit(&mut self, visit: Visit) {
        self.iter_mut().for_each(|content| content.visit(visit));
    }
}

impl<A: Content, B: Content> Content for (&mut A, &mut B) {
    fn visit(&mut self, visit: Visit) {
        self.0.visit(visit);
        self.1.visit(visit);
    }
}

impl Content for Message {
    fn visit(&mut self, visit: Visit) {
        visit(&mut self.parts.iter_mut().filter_map(|part| part.text.as_mut()).collect::<Vec<_>>());
        self.parts.iter_mut().for_each(|part| visit_rest(part, visit));
        self.metadata.visit(visit);
    }
}

impl Content for Artifact {
    fn visit(&mut self, visit: Visit) {
        visit(&mut self.parts.iter_mut().filter_map(|part| part.text.as_mut()).collect::<Vec<_>>());
        visit_fixed(self, visit);
    }
}

/// All of an artifact but its text parts, which a later chunk may continue.
pub fn visit_fixed(artifact: &mut Artifact, visit: Visit) {
    artifact.parts.iter_mut().for_each(|part| visit_rest(part, visit));
    (&mut artifact.name, &mut artifact.description).visit(visit);
    artifact.metadata.visit(visit);
}

/// A file counts if it is UTF-8.
fn visit_rest(part: &mut Part, visit: Visit) {
    (&mut part.url, &mut part.filename).visit(visit);
    (&mut part.data, &mut part.metadata).visit(visit);
    if let Some(raw) = &mut part.raw
        && let Some(before) = crate::model::text::from_base64(raw).ok().and_then(|bytes| String::from_utf8(bytes).ok())
    {
        let mut text = before.clone();
        text.visit(visit);
        if text != before {
            *raw = BASE64_STANDARD.encode(text);
        }
    }
}
