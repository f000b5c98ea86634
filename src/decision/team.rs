//! From a ranking to advice: a small team that covers the project's parts, and the reasons.

use super::{
    index::Index,
    ranking::{FITS, Match, Ranking, shown},
};
use crate::model::advice::{Advice, Candidate, Ranker};

/// How much the whole project counts in the choice for one of its parts, which may be a single word.
const CONTEXT: f32 = 0.25;
/// A part is covered from this score on.
const COVERS: f32 = 0.5;
/// A member keeps a part unless an outsider is better at it by this much.
const NEW_MEMBER_MARGIN: f32 = 0.05;
const LARGEST_TEAM: usize = 8;
const REASON_WORDS: usize = 8;

impl Match<'_> {
    fn fitness(&self, part: usize) -> Option<f32> {
        let own = self.scores[1 + part];
        (own >= COVERS).then(|| (1. - CONTEXT) * own + CONTEXT * self.scores[0])
    }
}

/// The fittest of some matches for a part, with its fitness. Among equals it is the most available.
fn fittest(matches: &[Match], among: impl Iterator<Item = usize> + Clone, part: usize) -> Option<(usize, f32)> {
    let fit = among.filter_map(|at| Some((at, matches[at].fitness(part)?)));
    let (best, most) = fit.clone().min_by(|one, other| other.1.total_cmp(&one.1))?;
    let equals = fit.filter(|(at, fitness)| matches[*at].equals(*fitness, &matches[best], most));
    equals.min_by_key(|(at, _)| (matches[*at].availability(), *at != best)).map(|(at, _)| (at, most))
}

/// The members, in the order of the ranking, and who has each part.
fn pick(matches: &[Match], parts: usize) -> (Vec<usize>, Vec<Option<usize>>) {
    if matches.first().is_none_or(|best| best.score < FITS) {
        return (Vec::new(), vec![None; parts]);
    }
    let mut team = vec![0];
    let mut wanted: Vec<_> =
        (0..parts).filter_map(|part| Some((part, fittest(matches, 0..matches.len(), part)?))).collect();
    wanted.sort_by(|(_, one), (_, other)| other.1.total_cmp(&one.1));
    for (part, (best, most)) in wanted {
        let is_kept = fittest(matches, team.iter().copied(), part).is_some_and(|(member, fitness)| {
            fitness >= most - NEW_MEMBER_MARGIN || matches[member].equals(fitness, &matches[best], most)
        });
        if !is_kept && !team.contains(&best) && team.len() < LARGEST_TEAM {
            team.push(best);
        }
    }
    team.sort_unstable();
    let holders = (0..parts).map(|part| fittest(matches, team.iter().copied(), part).map(|(member, _)| member));
    let mut holders: Vec<_> = holders.collect();
    // The best fits the project as a whole, so where no single part says much, it has them all.
    if holders.iter().all(Option::is_none) {
        holders.fill(Some(0));
    }
    (team, holders)
}

/// The ranking lists `limit` agents, and any member of the team beyond those.
pub fn advise(index: &Index, ranking: &Ranking, limit: usize, node: &str) -> Advice {
    let Ranking { ranker, clauses, words, matches } = ranking;
    let (team, holders) = pick(matches, clauses.len());
    let parts_of =
        |holder| clauses.iter().zip(&holders).filter(move |(_, its)| **its == holder).map(|(part, _)| part.clone());
    let candidate = |(at, found): (usize, &Match)| {
        let (entry, covers) = (found.entry.as_ref()?, parts_of(Some(at)).collect::<Vec<_>>());
        let shared = words.iter().filter(|word| index.keywords.has(found.place, word)).take(REASON_WORDS);
        let shared = shared.map(|word| &*word.text).collect::<Vec<_>>().join(", ");
        let why = match shared.is_empty() {
            false => format!("Its profile matches: {shared}."),
            true if found.score >= FITS || !covers.is_empty() => "Its profile is close in meaning.".to_owned(),
            true => "Its profile is only loosely related.".to_owned(),
        };
        Some(Candidate {
            agent_id: entry.profile.id().clone(),
            score: shown(found.score.max(0.)),
            reason: if covers.is_empty() { why } else { format!("Covers: {}. {why}", covers.join("; ")) },
            covers,
            status: entry.status(),
            activity: entry.activity(),
            connection_id: entry.least_busy(0).ok().map(|presence| presence.address),
        })
    };
    let listed = ranking.listed(limit).count();
    Advice {
        node: node.to_owned(),
        ranker: *ranker,
        team: team.iter().filter_map(|member| Some(matches[*member].entry.as_ref()?.profile.id().clone())).collect(),
        uncovered: parts_of(None).collect(),
        pending: if *ranker == Ranker::Hybrid { index.pending() } else { 0 },
        ranking: matches
            .iter()
            .enumerate()
            .filter(|(at, _)| *at < listed || team.contains(at))
            .filter_map(candidate)
            .collect(),
    }
}
