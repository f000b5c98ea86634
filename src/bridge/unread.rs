//! The numbered messages from this node to one recipient, from when they are sent until they are read.

use std::{collections::VecDeque, ops::Range};

/// What is kept of a message.
pub trait Tracked: Sized {
    /// One that is like it.
    fn twin(&self) -> Self;
}

/// Messages that are alike, and have consecutive numbers.
pub struct Run<T> {
    first: u64,
    pub count: u32,
    pub is_written: bool,
    pub entry: T,
}

pub struct Unread<T> {
    runs: VecDeque<Run<T>>,
    next_number: u64,
    /// Where the next report of a write most likely begins.
    written_runs: usize,
}

impl<T: Tracked> Unread<T> {
    pub fn starting_at(next_number: u64) -> Self {
        Self { runs: VecDeque::new(), next_number, written_runs: 0 }
    }

    pub fn runs(&self) -> usize {
        self.runs.len()
    }

    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    /// Counts one more message in the last run, if `is_like` says that it belongs there. Otherwise it begins a run.
    #[inline]
    pub fn push(&mut self, is_like: impl FnOnce(&T) -> bool, entry: impl FnOnce() -> T) {
        let number = self.next_number;
        self.next_number += 1;
        match self.runs.back_mut() {
            Some(last) if !last.is_written && last.first + u64::from(last.count) == number && is_like(&last.entry) => {
                last.count += 1;
            }
            _ => self.runs.push_back(Run { first: number, count: 1, is_written: false, entry: entry() }),
        }
    }

    /// Those from `first` to `last` that had not been written.
    #[inline]
    pub fn mark_written(&mut self, first: u64, last: u64, mut on_written: impl FnMut(&mut Run<T>)) {
        let found = self.find(first, last, self.written_runs);
        self.written_runs = found.end;
        for run in self.runs.range_mut(found).filter(|run| !run.is_written) {
            run.is_written = true;
            on_written(run);
        }
    }

    #[inline]
    pub fn remove(&mut self, first: u64, last: u64) -> impl Iterator<Item = Run<T>> {
        let found = self.find(first, last, 0);
        self.written_runs -= self.written_runs.min(found.end) - self.written_runs.min(found.start);
        self.runs.drain(found)
    }

    /// The runs with just these numbers, once those at either end have been split.
    #[inline]
    fn find(&mut self, first: u64, last: u64, likely: usize) -> Range<usize> {
        let start = match self.runs.get(likely) {
            Some(run) if run.first == first => likely,
            _ => self.split(self.runs.partition_point(|run| run.first < first), first),
        };
        let end = start + self.runs.range(start..).take_while(|run| run.first <= last).count();
        start..if end > start { self.split(end, last.saturating_add(1)) } else { end }
    }

    /// Ends the run before `index` just before `number`, and returns `index`.
    #[inline]
    fn split(&mut self, index: usize, number: u64) -> usize {
        if let Some(run) = self.runs.get_mut(index.wrapping_sub(1))
            && let count @ 1.. = (run.first + u64::from(run.count)).saturating_sub(number) as u32
        {
            run.count -= count;
            let rest = Run { first: number, count, is_written: run.is_written, entry: run.entry.twin() };
            self.runs.insert(index, rest);
        }
        index
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    impl Tracked for u8 {
        fn twin(&self) -> Self {
            *self
        }
    }

    #[test]
    fn runs_say_the_same_as_one_entry_for_each_message() {
        let spread = |run: &Run<u8>| (run.first..).zip(vec![(run.entry, run.is_written); run.count as usize]);
        for seed in 0..300 {
            let (mut rng, mut unread, mut each) =
                (StdRng::seed_from_u64(seed), Unread::starting_at(5), BTreeMap::new());
            for _ in 0..200 {
                let first = rng.random_range(0..unread.next_number() + 2);
                let (last, sender) = (first + rng.random_range(0..6), rng.random_bool(0.2).into());
                match rng.random_range(0..6) {
                    0 => {
                        let removed: Vec<_> = unread.remove(first, last).flat_map(|run| spread(&run)).collect();
                        assert_eq!(removed, each.extract_if(first..=last, |_, _| true).collect::<Vec<_>>());
                    }
                    1 => {
                        let (mut count, mut expected) = (0, 0);
                        unread.mark_written(first, last, |run| count += run.count);
                        for (_, (_, is_written)) in each.range_mut(first..=last) {
                            expected += u32::from(!std::mem::replace(is_written, true));
                        }
                        assert_eq!(count, expected);
                    }
                    _ => {
                        each.insert(unread.next_number(), (sender, false));
                        unread.push(|last| *last == sender, || sender);
                    }
                }
            }
            assert_eq!(unread.runs.iter().flat_map(spread).collect::<BTreeMap<_, _>>(), each, "seed {seed}");
        }
    }
}
