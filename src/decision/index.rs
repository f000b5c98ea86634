//! A BM25 index of what agents say in public. An `instruction` is left out, so no answer can give it away.

use foldhash::HashMap;

use super::text::{Word, words};
use crate::model::{AgentId, agent::AgentSpec};

const K1: f64 = 1.2;
const B: f64 = 0.75;

#[derive(Default)]
pub struct Index {
    /// Each agent's length in words, and its stems.
    agents: HashMap<AgentId, (usize, Vec<String>)>,
    /// For each stem, how often each agent uses it, and that agent's length.
    postings: HashMap<String, HashMap<AgentId, (u32, usize)>>,
    total_length: usize,
}

impl Index {
    /// Replaces what is known of `id`.
    pub fn set(&mut self, id: &AgentId, agent: Option<&AgentSpec>) {
        if let Some((length, stems)) = self.agents.remove(id) {
            self.total_length -= length;
            for stem in stems {
                if self.postings.get_mut(&stem).is_some_and(|agents| agents.remove(id).is_some() && agents.is_empty()) {
                    self.postings.remove(&stem);
                }
            }
        }
        let Some(agent) = agent else { return };
        let skills = agent.skills.iter().flatten();
        let skills = skills
            .flat_map(|skill| [&skill.name, &skill.description].into_iter().chain(&skill.tags).chain(&skill.examples));
        let all: Vec<_> =
            [&agent.name].into_iter().chain(&agent.description).chain(skills).flat_map(|text| words(text)).collect();
        let (length, mut counts) = (all.len(), HashMap::<String, u32>::default());
        for Word { stems: [spanish, english], .. } in all {
            let english = (english != spanish).then_some(english);
            english.into_iter().chain([spanish]).for_each(|stem| *counts.entry(stem).or_default() += 1);
        }
        self.total_length += length;
        self.agents.insert(id.clone(), (length, counts.keys().cloned().collect()));
        counts
            .into_iter()
            .for_each(|(stem, count)| _ = self.postings.entry(stem).or_default().insert(id.clone(), (count, length)));
    }

    /// What `word` adds to the score of each agent that uses it.
    pub fn scores(&self, word: &Word) -> HashMap<&AgentId, f64> {
        let agents = self.agents.len() as f64;
        let (mean_length, mut scores) = (self.total_length as f64 / agents, HashMap::<_, f64>::default());
        for users in word.stems.iter().filter_map(|stem| self.postings.get(stem)) {
            let rarity = ((agents - users.len() as f64 + 0.5) / (users.len() as f64 + 0.5)).ln_1p();
            for (id, &(count, length)) in users {
                let count = f64::from(count);
                let score = rarity * count * (K1 + 1.) / (count + K1 * (1. - B + B * length as f64 / mean_length));
                scores.entry(id).and_modify(|best| *best = best.max(score)).or_insert(score);
            }
        }
        scores
    }
}
