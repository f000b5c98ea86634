//! Ranks agents for a project, and picks a small team that covers its parts.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::{
    index::{Index, Indexed},
    text::{clauses, words},
};
use crate::{
    directory::Entry,
    model::{
        advice::{Advice, Candidate, Hit, Ranker},
        agent::{Activity, Status},
    },
};

/// An agent covers a clause if it scores at least this share of the best agent's score for it.
const COVERS: f64 = 0.6;
const LARGEST_TEAM: usize = 8;
/// The raw score that is shown as 0.5.
const HALF_SCORE: f64 = 2.;
const REASON_WORDS: usize = 8;
/// Only the beginning of a very long project is read, which bounds the work.
const MOST_WORDS: usize = 256;

struct Match {
    entry: Entry,
    score: f64,
    words: Vec<String>,
    by_clause: HashMap<usize, f64>,
}

/// `eligible` gives the entry of an agent that may be recommended.
pub fn advise(
    index: &Index,
    project: &str,
    limit: usize,
    node: &str,
    eligible: impl Fn(&Indexed) -> Option<Entry>,
) -> Advice {
    let (mut matches, mut parts, mut counted) =
        (HashMap::<usize, Option<Match>>::default(), Vec::new(), HashSet::default());
    let mut budget = MOST_WORDS;
    for clause in clauses(project) {
        let words: Vec<_> = words(&clause).into_iter().take(budget).collect();
        budget -= words.len();
        for word in &words {
            let is_new = counted.insert(word.stems.clone());
            for (id, score) in index.scores(word) {
                let score = f64::from(score);
                let new = || {
                    index.slots[id].as_ref().and_then(&eligible).map(|entry| Match {
                        entry,
                        score: 0.,
                        words: Vec::new(),
                        by_clause: HashMap::default(),
                    })
                };
                let Some(found) = matches.entry(id).or_insert_with(new) else { continue };
                *found.by_clause.entry(parts.len()).or_default() += score;
                if is_new {
                    found.score += score;
                    found.words.extend((found.words.len() < REASON_WORDS).then(|| word.text.clone()));
                }
            }
        }
        parts.extend((!words.is_empty()).then_some(clause));
    }
    let mut matches: Vec<_> = matches.into_values().flatten().collect();
    matches.sort_by_cached_key(|found| (Reverse(found.thousandths()), availability(&found.entry)));
    let (team, uncovered) = pick_team(&matches, parts.len());
    let listed = matches.iter().take(limit).map(Match::candidate);
    Advice {
        node: node.to_owned(),
        ranker: Ranker::Lexical,
        team: team.into_iter().map(|member| member.entry.profile.id().clone()).collect(),
        uncovered: uncovered.into_iter().map(|clause| parts[clause].clone()).collect(),
        ranking: listed.collect(),
    }
}

/// The best of the documents that are `eligible`.
pub fn search(index: &Index, text: &str, limit: usize, eligible: impl Fn(&Indexed) -> bool) -> Vec<Hit> {
    let mut scores = HashMap::<usize, f64>::default();
    for word in words(text).iter().take(MOST_WORDS) {
        index.scores(word).into_iter().for_each(|(place, score)| *scores.entry(place).or_default() += f64::from(score));
    }
    let mut found: Vec<_> =
        scores.into_iter().filter_map(|(place, score)| Some((index.slots[place].as_ref()?, score))).collect();
    found.sort_by(|(one, its), (other, theirs)| {
        theirs.total_cmp(its).then_with(|| one.document.subject.key.cmp(&other.document.subject.key))
    });
    let hit = |(Indexed { document, .. }, score): (&Indexed, f64)| Hit {
        subject: document.subject.clone(),
        score: (1000. * score / (score + HALF_SCORE)).round() / 1000.,
        description: crate::model::excerpt(&document.description, 500).to_owned(),
    };
    found.into_iter().filter(|(found, _)| eligible(found)).take(limit).map(hit).collect()
}

/// Among equally fit agents, lower is better.
pub fn availability(entry: &Entry) -> impl Ord + use<> {
    let agent = &entry.profile.agent;
    (entry.status() == Status::Down, entry.activity() == Activity::Processing, agent.delay_ms, agent.id.clone())
}

/// Adds the agent that covers the most clauses that are left, until none covers any. `ranked` is best first.
fn pick_team(ranked: &[Match], clauses: usize) -> (Vec<&Match>, Vec<usize>) {
    let mut best = vec![0_f64; clauses];
    ranked
        .iter()
        .flat_map(|found| &found.by_clause)
        .for_each(|(clause, score)| best[*clause] = best[*clause].max(*score));
    let covers = |found: &Match, clause: &usize| {
        found.by_clause.get(clause).is_some_and(|score| *score >= COVERS * best[*clause])
    };
    let (mut team, mut left) = (Vec::new(), (0..clauses).collect::<Vec<_>>());
    while team.len() < LARGEST_TEAM {
        let gain = |found: &Match| {
            found.by_clause.keys().filter(|clause| left.binary_search(clause).is_ok() && covers(found, clause)).count()
        };
        let Some(member) = ranked.iter().min_by_key(|found| Reverse(gain(found))).filter(|found| gain(found) > 0)
        else {
            break;
        };
        left.retain(|clause| !covers(member, clause));
        team.push(member);
    }
    (team, left)
}

impl Match {
    fn thousandths(&self) -> u32 {
        (1000. * self.score / (self.score + HALF_SCORE)).round() as u32
    }

    fn candidate(&self) -> Candidate {
        Candidate {
            agent_id: self.entry.profile.id().clone(),
            score: f64::from(self.thousandths()) / 1000.,
            reason: format!("Its profile matches: {}", self.words.join(", ")),
            status: self.entry.status(),
            activity: self.entry.activity(),
            connection_id: self.entry.least_busy(0).ok().map(|presence| presence.address),
        }
    }
}
