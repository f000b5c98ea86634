//! Applies the rules that concern one passage, to whole content or to a stream of chunks.

use std::ops::Range;

use super::{Content, Finding, Rule, RuleAction, visit_fixed};
use crate::model::{
    a2a::{Artifact, Part},
    task::Chunk,
};

/// Chunks wait whole up to this size in all. Past it, only the end of their text waits.
const WITHHELD_BYTES: usize = 32 << 10;
/// A match that is still going on after this many bytes is cut there.
const LONGEST_MATCH: usize = 16 << 10;

type Match<'a> = (Range<usize>, &'a Finding);

#[derive(Default)]
pub struct Scanner<'a> {
    rules: Vec<&'a Rule>,
    /// Each rule that has matched, once.
    pub findings: Vec<Finding>,
}

fn joined(run: &[&mut String]) -> String {
    run.iter().map(|text| text.as_str()).collect()
}

fn texts(chunks: &mut [Chunk]) -> Vec<&mut String> {
    chunks.iter_mut().flat_map(|chunk| &mut chunk.artifact.parts).filter_map(|part| part.text.as_mut()).collect()
}

impl<'a> Scanner<'a> {
    pub(super) fn new(rules: Vec<&'a Rule>) -> Self {
        Self { rules, findings: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn scan(&mut self, content: &mut impl Content) {
        if !self.is_empty() {
            content.visit(&mut |run| self.sift_run(run));
        }
    }

    /// Takes an artifact's next chunk behind those that wait, and returns the ones that may go on.
    pub fn stream(&mut self, waiting: &mut Vec<Chunk>, mut next: Chunk) -> Vec<Chunk> {
        visit_fixed(&mut next.artifact, &mut |run| self.sift_run(run));
        let (id, is_last) = (next.artifact.artifact_id.clone(), next.last);
        waiting.push(next);
        if is_last {
            return self.finish(waiting);
        }
        let (whole, matches) = self.search(&texts(waiting));
        let splitting =
            |at: usize| matches.iter().map(|(found, _)| found).find(|found| found.start < at && at < found.end);
        let mut open =
            self.rules.iter().filter_map(|rule| rule.pattern.unfinished(&whole)).min().unwrap_or(whole.len());
        // One that reaches the end may go on, however far back it began.
        open = matches
            .iter()
            .filter(|(found, _)| found.end == whole.len())
            .fold(open, |open, (found, _)| open.min(found.start));
        while let Some(found) = splitting(open) {
            open = found.start;
        }
        let (mut end, mut free) = (0, 0);
        for count in 1..=waiting.len() {
            end += texts(&mut waiting[count - 1..count]).iter().map(|text| text.len()).sum::<usize>();
            free = if end <= open && splitting(end).is_none() { count } else { free };
        }
        let mut released: Vec<_> = waiting.drain(..free).collect();
        if waiting.iter().map(|chunk| chunk.artifact.size()).sum::<usize>() > WITHHELD_BYTES {
            released.append(waiting);
            if (1..=LONGEST_MATCH).contains(&(whole.len() - open)) {
                let mut left = open;
                for text in texts(&mut released) {
                    text.truncate(left.min(text.len()));
                    left -= text.len();
                }
                let artifact =
                    Artifact { artifact_id: id, parts: vec![Part::text(&whole[open..])], ..Artifact::default() };
                waiting.push(Chunk { artifact, append: true, last: false, metadata: None });
            }
        }
        self.treat(&mut texts(&mut released), &matches);
        released
    }

    /// Returns the chunks that wait, as no more will follow them.
    pub fn finish(&mut self, waiting: &mut Vec<Chunk>) -> Vec<Chunk> {
        self.sift_run(&mut texts(waiting));
        std::mem::take(waiting)
    }

    fn sift_run(&mut self, run: &mut [&mut String]) {
        let (_, matches) = self.search(run);
        self.treat(run, &matches);
    }

    /// The joined text, and the matches in it by where they begin. Readers may join the texts or keep them apart, so
    /// they are searched in both ways.
    fn search(&self, run: &[&mut String]) -> (String, Vec<Match<'a>>) {
        let (whole, mut matches, mut offset) = (joined(run), Vec::new(), 0);
        let mut search = |text: &str, offset: usize| {
            for rule in self.rules.iter().copied() {
                matches.extend(
                    rule.pattern.matches(text).map(|found| (found.start + offset..found.end + offset, &rule.finding)),
                );
            }
        };
        search(&whole, 0);
        for text in run.iter().filter(|_| run.len() > 1) {
            search(text, offset);
            offset += text.len();
        }
        matches.sort_by_key(|(found, _)| found.start);
        (whole, matches)
    }

    /// Notes the matches that begin in these texts. A redaction's mark goes where it begins.
    fn treat(&mut self, run: &mut [&mut String], matches: &[Match]) {
        let (mut matches, mut start, mut hidden_to) = (matches.iter().peekable(), 0, 0_usize);
        for text in run {
            let (end, mut kept) = (start + text.len(), String::new());
            let mut next = hidden_to.max(start);
            while let Some((found, finding)) = matches.next_if(|(found, _)| found.start < end) {
                if !self.findings.contains(finding) {
                    self.findings.push(Finding::clone(finding));
                }
                if finding.action == RuleAction::Redact {
                    if found.start >= next {
                        kept.extend([&text[next - start..found.start - start], super::MARK, &finding.rule, "]"]);
                    }
                    hidden_to = hidden_to.max(found.end);
                    next = hidden_to.max(start);
                }
            }
            if next > start {
                **text = kept + &text[next.min(end) - start..];
            }
            start = end;
        }
    }
}

#[cfg(test)]
#[path = "scanner_tests.rs"]
mod tests;
