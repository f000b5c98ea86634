//! BM25 over the documents' words. A document is known by its place.

use foldhash::HashMap;

use super::{
    subjects::Document,
    text::{Word, words},
};

const K1: f32 = 1.2;
const B: f32 = 0.75;

#[derive(Default)]
pub struct Keywords {
    /// For each stem, how often the document at each place uses it.
    postings: HashMap<String, HashMap<u32, u32>>,
    /// In words.
    lengths: Vec<u32>,
    total_length: usize,
    documents: usize,
}

/// Its length in words, and how often it has each stem.
fn count(document: &Document) -> (u32, HashMap<String, u32>) {
    let (mut length, mut counts) = (0, HashMap::default());
    for text in [&document.name, &document.description].into_iter().chain(&document.details) {
        for Word { stems: [spanish, english], .. } in words(text) {
            let english = (english != spanish).then_some(english);
            english.into_iter().chain([spanish]).for_each(|stem| *counts.entry(stem).or_default() += 1);
            length += 1;
        }
    }
    (length, counts)
}

impl Keywords {
    pub fn add(&mut self, place: usize, document: &Document) {
        let (length, counts) = count(document);
        counts
            .into_iter()
            .for_each(|(stem, count)| _ = self.postings.entry(stem).or_default().insert(place as u32, count));
        self.lengths.resize(self.lengths.len().max(place + 1), 0);
        self.lengths[place] = length;
        (self.total_length, self.documents) = (self.total_length + length as usize, self.documents + 1);
    }

    pub fn remove(&mut self, place: usize, document: &Document) {
        let (length, counts) = count(document);
        for stem in counts.into_keys() {
            if self
                .postings
                .get_mut(&stem)
                .is_some_and(|users| users.remove(&(place as u32)).is_some() && users.is_empty())
            {
                self.postings.remove(&stem);
            }
        }
        (self.total_length, self.documents) = (self.total_length - length as usize, self.documents - 1);
    }

    pub fn has(&self, place: usize, word: &Word) -> bool {
        word.stems.iter().filter_map(|stem| self.postings.get(stem)).any(|users| users.contains_key(&(place as u32)))
    }

    /// The score of each place. The words must differ.
    pub fn scores(&self, words: &[Word]) -> Vec<f32> {
        let (documents, mut scores) = (self.documents as f32, vec![0.; self.lengths.len()]);
        let mean_length = self.total_length as f32 / documents;
        let score = |users: &HashMap<u32, u32>| {
            let rarity = ((documents - users.len() as f32 + 0.5) / (users.len() as f32 + 0.5)).ln_1p();
            move |place: u32, count: u32| {
                let (count, length) = (count as f32, self.lengths[place as usize] as f32);
                rarity * count * (K1 + 1.) / (count + K1 * (1. - B + B * length / mean_length))
            }
        };
        // A word counts once, by the better of its two stems.
        let mut best = vec![0_f32; scores.len()];
        for word in words {
            let stems = || word.stems.iter().filter_map(|stem| self.postings.get(stem));
            for (users, score) in stems().map(|users| (users, score(users))) {
                users
                    .iter()
                    .for_each(|(&place, &count)| best[place as usize] = best[place as usize].max(score(place, count)));
            }
            stems()
                .flat_map(HashMap::keys)
                .for_each(|&place| scores[place as usize] += std::mem::take(&mut best[place as usize]));
        }
        scores
    }
}
