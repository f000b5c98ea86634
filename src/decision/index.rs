//! A BM25 index of all that can be ranked. Each document has a place, by which scores are listed.

use foldhash::HashMap;

use super::{
    subjects::{Document, documents},
    text::{Word, words},
};
use crate::{model::catalog::Key, registry::Item};

const K1: f32 = 1.2;
const B: f32 = 0.75;

pub struct Indexed {
    pub document: Document,
    pub item: Item,
    /// In words.
    length: usize,
}

#[derive(Default)]
pub struct Index {
    pub slots: Vec<Option<Indexed>>,
    places: HashMap<Key, Vec<usize>>,
    free: Vec<usize>,
    /// For each stem, how often the document at each place uses it.
    postings: HashMap<String, HashMap<u32, u32>>,
    total_length: usize,
}

/// Its length in words, and how often it has each stem.
fn count(document: &Document) -> (usize, HashMap<String, u32>) {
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

impl Index {
    /// Replaces what is known of an entry.
    pub fn set(&mut self, key: Key, item: Option<Item>) {
        for place in self.places.remove(&key).unwrap_or_default() {
            let Some(old) = self.slots[place].take() else { continue };
            for stem in count(&old.document).1.into_keys() {
                if self
                    .postings
                    .get_mut(&stem)
                    .is_some_and(|users| users.remove(&(place as u32)).is_some() && users.is_empty())
                {
                    self.postings.remove(&stem);
                }
            }
            self.total_length -= old.length;
            self.free.push(place);
        }
        let Some(item) = item else { return };
        let places = documents(&item).into_iter().map(|document| self.add(document, item.clone())).collect();
        self.places.insert(key, places);
    }

    fn add(&mut self, document: Document, item: Item) -> usize {
        let place = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let (length, counts) = count(&document);
        counts
            .into_iter()
            .for_each(|(stem, count)| _ = self.postings.entry(stem).or_default().insert(place as u32, count));
        self.total_length += length;
        self.slots[place] = Some(Indexed { document, item, length });
        place
    }

    /// What `word` adds to the score of each document that uses it.
    pub fn scores(&self, word: &Word) -> HashMap<usize, f32> {
        let documents = (self.slots.len() - self.free.len()) as f32;
        let (mean_length, mut scores) = (self.total_length as f32 / documents, HashMap::<_, f32>::default());
        for users in word.stems.iter().filter_map(|stem| self.postings.get(stem)) {
            let rarity = ((documents - users.len() as f32 + 0.5) / (users.len() as f32 + 0.5)).ln_1p();
            for (&place, &count) in users {
                let (count, length) =
                    (count as f32, self.slots[place as usize].as_ref().map_or(0, |it| it.length) as f32);
                let score = rarity * count * (K1 + 1.) / (count + K1 * (1. - B + B * length / mean_length));
                scores.entry(place as usize).and_modify(|best| *best = best.max(score)).or_insert(score);
            }
        }
        scores
    }
}
