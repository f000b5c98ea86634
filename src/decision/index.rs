//! All that can be ranked. Each document has a place, at which its keywords are known at once and its vectors later.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;

use super::{
    embeddings::Embeddings,
    keywords::Keywords,
    subjects::{Digest, Document, documents},
};
use crate::{model::catalog::Key, registry::Item};

pub struct Indexed {
    pub document: Document,
    pub item: Item,
    pub embeddings: Option<Arc<Embeddings>>,
}

/// The documents that say just the same share their vectors.
#[derive(Default)]
struct Content {
    places: foldhash::HashSet<usize>,
    embeddings: Option<Arc<Embeddings>>,
}

#[derive(Default)]
pub struct Index {
    pub slots: Vec<Option<Indexed>>,
    pub keywords: Keywords,
    /// The vector of the whole of the document at each place, one after another.
    pub wholes: Vec<f32>,
    places: HashMap<Key, Vec<usize>>,
    free: Vec<usize>,
    contents: HashMap<Digest, Content>,
    /// Contents whose vectors may be in the store.
    pub unsought: Vec<Digest>,
    /// How many have left `unsought`, and are being looked for now.
    pub seeking: usize,
    /// Contents whose vectors are not.
    pub uncomputed: VecDeque<Digest>,
    /// Contents that no document has any more.
    pub abandoned: Vec<Digest>,
}

impl Index {
    /// Replaces what is known of an entry.
    pub fn set(&mut self, key: Key, item: Option<Item>) {
        let old = self.places.remove(&key).unwrap_or_default();
        // The new come first, so that what stays the same keeps its vectors.
        if let Some(item) = item {
            let places = documents(&item).into_iter().map(|document| self.add(document, item.clone())).collect();
            self.places.insert(key, places);
        }
        old.into_iter().for_each(|place| self.remove(place));
    }

    fn add(&mut self, document: Document, item: Item) -> usize {
        let (digest, place) = (document.digest(), self.free.pop().unwrap_or(self.slots.len()));
        self.slots.resize_with(self.slots.len().max(place + 1), || None);
        self.keywords.add(place, &document);
        self.slots[place] = Some(Indexed { document, item, embeddings: None });
        let content = self.contents.entry(digest).or_insert_with(|| {
            self.unsought.push(digest);
            Content::default()
        });
        content.places.insert(place);
        if let Some(embeddings) = content.embeddings.clone() {
            self.give(place, embeddings);
        }
        place
    }

    fn remove(&mut self, place: usize) {
        let Some(old) = self.slots[place].take() else { return };
        self.keywords.remove(place, &old.document);
        self.free.push(place);
        let digest = old.document.digest();
        if self
            .contents
            .get_mut(&digest)
            .is_some_and(|content| content.places.remove(&place) && content.places.is_empty())
        {
            self.abandoned.extend(self.contents.remove(&digest).and_then(|content| content.embeddings).map(|_| digest));
        }
    }

    /// Forgets the contents that went before they had vectors, which would otherwise pile up while there is no model.
    pub fn tidy(&mut self) {
        if self.unsought.len() > 2 * self.contents.len() {
            self.unsought.retain(|digest| self.contents.contains_key(digest));
        }
    }

    /// How many contents wait for their vectors.
    pub fn pending(&self) -> usize {
        self.unsought.len() + self.seeking + self.uncomputed.len()
    }

    /// A document with this content, if there is one that has no vectors.
    pub fn lacking(&self, digest: &Digest) -> Option<&Document> {
        let content = self.contents.get(digest).filter(|content| content.embeddings.is_none())?;
        self.slots[*content.places.iter().next()?].as_ref().map(|indexed| &indexed.document)
    }

    pub fn learn(&mut self, digest: &Digest, embeddings: Embeddings) {
        let Some(content) = self.contents.get_mut(digest) else { return };
        let embeddings = content.embeddings.insert(embeddings.into()).clone();
        content.places.clone().into_iter().for_each(|place| self.give(place, embeddings.clone()));
    }

    fn give(&mut self, place: usize, embeddings: Arc<Embeddings>) {
        let whole: Vec<_> = embeddings.whole().collect();
        self.wholes.resize(self.wholes.len().max((place + 1) * whole.len()), 0.);
        self.wholes[place * whole.len()..][..whole.len()].copy_from_slice(&whole);
        self.slots[place].iter_mut().for_each(|indexed| indexed.embeddings = Some(embeddings.clone()));
    }
}
