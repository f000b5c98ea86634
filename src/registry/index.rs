//! Lists and keyword search. Each word and each whole value of each field has the set of entries with it, so a query
//! is a few operations on sets, whatever the size of the registry.

use std::{collections::BTreeMap, hash::BuildHasher, ops::Bound, sync::Arc};

use foldhash::fast::FixedState;
use roaring::{MultiOps, RoaringBitmap};

use super::{
    Item, Registry,
    fields::{self, Field},
};
use crate::{
    access::Action,
    model::{
        Error, Result, Timestamp,
        catalog::{Key, Kind},
        excerpt,
        query::{Query, Term, Test},
        text::{fold, split_words},
        user::Identity,
    },
};

/// A longer value is indexed by its beginning and its hash.
const VALUE_CHARS: usize = 64;

pub struct Search {
    /// `None` for the `services`, of whichever kind.
    pub kind: Option<Kind>,
    pub query: Query,
    /// Only these, and in this order.
    pub only: Option<Vec<Key>>,
    pub after: Option<Key>,
    pub limit: usize,
}

/// In the order of ids.
pub struct Page {
    pub items: Vec<Item>,
    pub has_more: bool,
}

struct Slot {
    key: Key,
    item: Item,
    online: bool,
}

/// A field, whether the text is a whole value rather than a word, and the text.
type Token = (Field, bool, Box<str>);

#[derive(Default)]
pub(super) struct Index {
    places: BTreeMap<Key, u32>,
    slots: Vec<Option<Slot>>,
    free: Vec<u32>,
    postings: BTreeMap<Token, RoaringBitmap>,
}

fn shortened(value: &str) -> Box<str> {
    match excerpt(value, VALUE_CHARS) {
        start if start.len() < value.len() => format!("{start}{:x}", FixedState::default().hash_one(value)).into(),
        whole => whole.into(),
    }
}

impl Slot {
    fn each_token(&self, mut visit: impl FnMut(Token)) {
        fields::each_value(&self.item, self.online, |field, value| {
            let value = fold(value);
            split_words(&value).for_each(|word| visit((field, false, shortened(word))));
            if !value.is_empty() {
                visit((field, true, shortened(&value)));
            }
        });
    }
}

impl Index {
    fn set(&mut self, key: Key, new: Option<(Item, bool)>) {
        if let Some(place) = self.places.remove(&key)
            && let Some(old) = self.slots[place as usize].take()
        {
            old.each_token(|token| {
                if self.postings.get_mut(&token).is_some_and(|places| places.remove(place) && places.is_empty()) {
                    self.postings.remove(&token);
                }
            });
            self.free.push(place);
        }
        let Some((item, online)) = new else { return };
        let place = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        let slot = Slot { key: key.clone(), item, online };
        slot.each_token(|token| _ = self.postings.entry(token).or_default().insert(place));
        self.slots[place as usize] = Some(slot);
        self.places.insert(key, place);
    }

    fn slot(&self, place: u32) -> Option<&Slot> {
        self.slots[place as usize].as_ref()
    }

    /// The sets of a text, or of all the texts that begin with it.
    fn sets(&self, field: Field, whole: bool, text: &str, prefix: bool) -> impl Iterator<Item = &RoaringBitmap> {
        let first = (field, whole, if prefix { excerpt(text, VALUE_CHARS).into() } else { shortened(text) });
        let fitting = self.postings.range(first.clone()..).take_while(move |((its_field, its_whole, its), _)| {
            (*its_field, *its_whole) == (field, whole)
                && if prefix { its.starts_with(&*first.2) } else { *its == first.2 }
        });
        fitting.map(|(_, places)| places)
    }

    /// Those `among` some that match.
    fn matching(&self, query: &Query, among: &RoaringBitmap) -> Result<RoaringBitmap> {
        match query {
            Query::All(all) => match all.split_first() {
                Some((first, rest)) => {
                    rest.iter().try_fold(self.matching(first, among)?, |left, query| self.matching(query, &left))
                }
                None => Ok(among.clone()),
            },
            Query::Any(any) => any.iter().map(|query| self.matching(query, among)).union(),
            Query::Not(inner) => Ok(among - self.matching(inner, among)?),
            Query::Term(term) => self.having(term, among),
        }
    }

    fn having(&self, term: &Term, among: &RoaringBitmap) -> Result<RoaringBitmap> {
        let (fields, value) = fields::resolve(term)?;
        let with = |whole, text, prefix| fields.iter().flat_map(|field| self.sets(*field, whole, text, prefix)).union();
        match (fields[0], term.test) {
            (field @ (Field::Created | Field::Updated), test) => self.timed(term, field, test, among),
            (_, Test::Below | Test::Above) => Err(term.place.fault("only a time can be compared with `<` and `>`")),
            (_, Test::Is) => Ok(with(true, &value, term.prefix) & among),
            // `*` alone asks for any value, and punctuation alone for none.
            (_, Test::Has) if split_words(&value).next().is_none() => match &term.field {
                None if term.prefix => Ok(among.clone()),
                _ => Ok(with(true, &value, term.prefix) & among),
            },
            (_, Test::Has) => {
                let last = split_words(&value).count() - 1;
                let words = split_words(&value).enumerate();
                Ok(words.map(|(index, word)| with(false, word, term.prefix && index == last)).intersection() & among)
            }
        }
    }

    fn timed(&self, term: &Term, field: Field, test: Test, among: &RoaringBitmap) -> Result<RoaringBitmap> {
        let time = term.value.parse::<Timestamp>();
        let time = time.map_err(|_| term.place.fault("a time is written like \"2027-01-31T12:00:00Z\""))?;
        let holds = |slot: &Slot| {
            let its = slot.item.times()[usize::from(field == Field::Updated)];
            match test {
                Test::Below => its < time,
                Test::Above => its > time,
                Test::Is | Test::Has => its == time,
            }
        };
        Ok(among.iter().filter(|place| self.slot(*place).is_some_and(holds)).collect())
    }

    fn page(&self, search: &Search, is_visible: impl Fn(&Item) -> bool) -> Result<Page> {
        let (field, value) = search.kind.map_or((Field::Service, "true"), |kind| (Field::Kind, kind.collection()));
        let (none, token) = (RoaringBitmap::new(), (field, true, fold(value).into()));
        let found = self.matching(&search.query, self.postings.get(&token).unwrap_or(&none))?;
        let ordered: Box<dyn Iterator<Item = &Slot>> = if let Some(keys) = &search.only {
            let mut left = found;
            let places = keys.iter().filter_map(|key| self.places.get(key)).filter(move |place| left.remove(**place));
            Box::new(places.filter_map(|place| self.slot(*place)))
        } else if found.len().pow(2) < (self.places.len() * search.limit) as u64 {
            let is_later = |slot: &&Slot| search.after.as_ref().is_none_or(|after| slot.key > *after);
            let mut slots: Vec<_> = found.iter().filter_map(|place| self.slot(place)).filter(is_later).collect();
            slots.sort_unstable_by_key(|slot| &slot.key);
            Box::new(slots.into_iter())
        } else {
            // Where there are many, the next are never far off in the order of ids.
            let later =
                self.places.range((search.after.as_ref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
            Box::new(later.filter(|(_, place)| found.contains(**place)).filter_map(|(_, place)| self.slot(*place)))
        };
        let mut visible = ordered.map(|slot| &slot.item).filter(|item| is_visible(item));
        Ok(Page { items: visible.by_ref().take(search.limit).cloned().collect(), has_more: visible.next().is_some() })
    }
}

impl Registry {
    /// It finds whatever this node had when it was called.
    pub async fn search(self: &Arc<Self>, viewer: Option<Arc<Identity>>, search: Search) -> Result<Page> {
        let (this, mut index) = (self.clone(), self.index.clone().lock_owned().await);
        let page = tokio::task::spawn_blocking(move || {
            this.catch_up(&mut index);
            index.page(&search, |item| this.access.allows(viewer.as_deref(), Action::Find, item))
        });
        page.await.map_err(|_| Error::unavailable("internal error"))?
    }

    pub(super) fn catch_up(&self, index: &mut Index) {
        let with_status = |item: Item| {
            let entry = if let Item::Agent(profile) = &item { self.directory.entry_of(&profile.key()) } else { None };
            (item, entry.is_some_and(|entry| !entry.presences.is_empty()))
        };
        match self.unindexed.take() {
            Some(keys) => keys.into_iter().for_each(|key| index.set(key.clone(), self.item(&key).map(with_status))),
            None => {
                *index = Index::default();
                self.items().for_each(|item| index.set(item.key(), Some(with_status(item))));
            }
        }
    }
}
