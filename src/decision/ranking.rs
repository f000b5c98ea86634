//! Scores documents for a request, by meaning and keywords together.
//!
//! A request is read as a whole and clause by clause. Every document gets a quick score for each, from one vector and
//! its keywords. The best few then get the full score, for which their name and their nearest part count too.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{
    calibrated_model::{CalibratedModel, QueryVector},
    index::{Index, Indexed},
    text::{Word, clauses, distinct_words},
};
use crate::{
    directory::Entry,
    embedding::products,
    model::{
        advice::Ranker,
        agent::{Activity, Status},
    },
};

/// The weights of a document's whole, its name and its nearest part.
const FACETS: [f32; 3] = [0.55, 0.15, 0.3];
/// The most that keywords add, and the BM25 score at which they add half of that.
const KEYWORDS: f32 = 0.7;
const HALF_KEYWORDS: f32 = 8.;
/// The weight of the best clause, against that of the whole request.
const BEST_CLAUSE: f32 = 0.4;
/// From this score on, a document fits. It is shown as 0.5.
pub const FITS: f32 = 0.6;
/// Below this, it is not even listed.
const LISTED: f32 = 0.25;
/// Scores this close count as equal.
const EQUAL: f32 = 0.01;
const SHORTLIST: usize = 30;
const MOST_CLAUSES: usize = 32;

pub struct Match<'a> {
    pub place: usize,
    pub indexed: &'a Indexed,
    /// For an agent.
    pub entry: Option<Entry>,
    pub score: f32,
    /// For the whole request, and then for each clause.
    pub scores: Vec<f32>,
}

pub struct Ranking<'a> {
    pub ranker: Ranker,
    /// Of a request with a single clause, that is all of it.
    pub clauses: Vec<String>,
    pub words: Vec<Word>,
    /// Best first.
    pub matches: Vec<Match<'a>>,
}

/// Among equally fit agents, the lowest is chosen. The fields count in this order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Availability {
    is_down: bool,
    is_busy: bool,
    delay_ms: u32,
}

impl Availability {
    pub fn of(entry: &Entry) -> Self {
        Self {
            is_down: entry.status() == Status::Down,
            is_busy: entry.activity() == Activity::Processing,
            delay_ms: entry.profile.agent.delay_ms.unwrap_or(0),
        }
    }
}

/// A document that may be listed.
pub struct Eligible {
    /// For an agent.
    pub entry: Option<Entry>,
}

impl Eligible {
    fn availability(&self) -> Availability {
        self.entry.as_ref().map(Availability::of).unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
struct Scored {
    score: f32,
    place: usize,
}

/// The lowest score that equals `best`, for a document that differs from that one only in name.
fn twin_floor(best: f32) -> f32 {
    best - 0.15 * best.max(1.)
}

/// From 0 to 1.
pub fn shown(score: f32) -> f64 {
    (f64::from(1000. * score / (score + FITS))).round() / 1000.
}

fn keyword_bonus(bm25: f32) -> f32 {
    KEYWORDS * bm25 / (bm25 + HALF_KEYWORDS)
}

/// A document with no vectors fits if it shares any word, and is then ranked by those alone.
fn score(likeness: Option<f32>, bm25: f32) -> f32 {
    match likeness {
        Some(likeness) => likeness + keyword_bonus(bm25),
        None if bm25 > 0. => FITS + 2. * keyword_bonus(bm25),
        None => 0.,
    }
}

pub fn rank<'a>(
    index: &'a Index,
    calibrated_model: Option<&CalibratedModel>,
    request: &str,
    limit: usize,
    eligible: impl Fn(&Indexed) -> Option<Eligible>,
) -> anyhow::Result<Ranking<'a>> {
    let clauses = clauses(request, MOST_CLAUSES);
    let texts: Vec<_> =
        [request].into_iter().chain(clauses.iter().filter(|_| clauses.len() > 1).map(String::as_str)).collect();
    let keywords: Vec<_> = texts.iter().map(|text| index.keywords.scores(&distinct_words(text))).collect();
    let query_vectors = calibrated_model
        .map(|calibrated_model| calibrated_model.query_vectors(&texts))
        .transpose()?
        .unwrap_or_default();
    let vectors: Vec<_> = query_vectors.iter().flat_map(|query_vector| query_vector.vector.iter().copied()).collect();
    let wholes = query_vectors
        .first()
        .map(|query_vector| products(&index.wholes, &vectors, query_vector.vector.len()))
        .transpose()?
        .unwrap_or_default();

    let (mut entries, mut places) = (HashMap::default(), Vec::new());
    for (text, keywords) in keywords.iter().enumerate() {
        let quick = |(place, slot): (usize, &Option<Indexed>)| {
            let likeness = slot
                .as_ref()?
                .embeddings
                .as_ref()
                .map(|_| wholes[place * query_vectors.len() + text] + query_vectors[text].offset);
            Some(Scored { score: score(likeness, keywords[place]), place }).filter(|scored| scored.score > 0.)
        };
        let mut availability = |place: usize| {
            entries
                .entry(place)
                .or_insert_with(|| index.slots[place].as_ref().and_then(&eligible))
                .as_ref()
                .map(Eligible::availability)
        };
        let size = if text == 0 { SHORTLIST + limit } else { SHORTLIST };
        places.extend(shortlist(
            index,
            index.slots.iter().enumerate().filter_map(quick).collect(),
            size,
            &mut availability,
        ));
    }
    places.sort_unstable();
    places.dedup();

    let full = |place: usize| {
        let indexed = index.slots[place].as_ref()?;
        let likeness = |query_vector: &QueryVector| {
            let facets = indexed.embeddings.as_ref()?.likeness(query_vector);
            Some(facets.iter().zip(FACETS).map(|(likeness, weight)| likeness * weight).sum())
        };
        let mut scores: Vec<_> = (0..texts.len())
            .map(|text| score(query_vectors.get(text).and_then(likeness), keywords[text][place]))
            .collect();
        scores.resize(1 + clauses.len(), scores[0]);
        let best = scores[1..].iter().copied().reduce(f32::max).unwrap_or(scores[0]);
        let score = (1. - BEST_CLAUSE) * scores[0] + BEST_CLAUSE * best;
        Some(Match { place, indexed, entry: entries.remove(&place)??.entry, score, scores })
    };
    let mut matches: Vec<_> =
        places.into_iter().filter_map(full).filter(|found| found.scores.iter().any(|it| *it >= LISTED)).collect();
    // Punctuation alone has a vector too, but means nothing.
    matches.retain(|_| request.contains(char::is_alphanumeric));
    order(&mut matches);
    let ranker = if calibrated_model.is_some() { Ranker::Hybrid } else { Ranker::Lexical };
    Ok(Ranking { ranker, clauses, words: distinct_words(request), matches })
}

/// The places of the best `size` that are eligible. If the very best has more twins than that, the most available of
/// those are there too.
fn shortlist(
    index: &Index,
    mut scored: Vec<Scored>,
    size: usize,
    availability: &mut impl FnMut(usize) -> Option<Availability>,
) -> Vec<usize> {
    let best_first = |one: &Scored, other: &Scored| other.score.total_cmp(&one.score).then(one.place.cmp(&other.place));
    let (mut chosen, mut rest, mut step) = (Vec::new(), &mut scored[..], size);
    while chosen.len() < size && !rest.is_empty() {
        let count = step.min(rest.len());
        rest.select_nth_unstable_by(count - 1, best_first);
        let (next, later) = rest.split_at_mut(count);
        next.sort_unstable_by(best_first);
        chosen.extend(next.iter().copied().filter(|scored| availability(scored.place).is_some()));
        (rest, step) = (later, 4 * step);
    }
    let Some(&best) = chosen.first() else { return Vec::new() };
    let (listed, surplus) = chosen.split_at(size.min(chosen.len()));
    let document = |place: usize| index.slots[place].as_ref().map(|indexed| &indexed.document);
    let is_twin = |other: &&Scored| {
        other.score >= twin_floor(best.score)
            && document(other.place).zip(document(best.place)).is_some_and(|(other, best)| other.is_twin_of(best))
    };
    let twins = surplus.iter().chain(&*rest).filter(is_twin);
    let twins = twins.filter_map(|twin| Some((availability(twin.place)?, Reverse(twin.score.to_bits()), twin.place)));
    let most_available = twins.min().map(|(.., place)| place);
    listed.iter().map(|scored| scored.place).chain(most_available).collect()
}

impl Match<'_> {
    /// Whether it is as fit as `best`, when it has `score` against that one's `best_score`.
    pub fn equals(&self, score: f32, best: &Self, best_score: f32) -> bool {
        let are_twins = self.indexed.document.is_twin_of(&best.indexed.document);
        score >= if are_twins { twin_floor(best_score) } else { best_score - EQUAL }
    }

    /// What is not an agent is always at hand.
    pub fn availability(&self) -> Availability {
        self.entry.as_ref().map(Availability::of).unwrap_or_default()
    }
}

/// Best first, but the more available first among the equally fit, which then show the same score.
fn order(matches: &mut [Match]) {
    matches.sort_by(|one, other| {
        other
            .score
            .total_cmp(&one.score)
            .then_with(|| one.indexed.document.subject.key.cmp(&other.indexed.document.subject.key))
    });
    for first in 0..matches.len() {
        let (best, rest) = (&matches[first], &mut (first..matches.len()));
        let equals = rest.take_while(|at| matches[*at].score >= twin_floor(best.score));
        let chosen = equals
            .filter(|at| matches[*at].equals(matches[*at].score, best, best.score))
            .min_by_key(|at| matches[*at].availability());
        let score = best.score;
        matches[first..=chosen.unwrap_or(first)].rotate_right(1);
        matches[first].score = score;
    }
}

impl Ranking<'_> {
    pub fn listed(&self, limit: usize) -> impl Iterator<Item = &Match<'_>> {
        self.matches.iter().take_while(|found| found.score >= LISTED).take(limit)
    }
}
