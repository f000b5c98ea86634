//! Checks one stream of numbered messages as it arrives.

use std::collections::BTreeSet;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Arrival {
    InOrder,
    /// It comes after one that was sent later.
    Reordered,
    Duplicate,
}

#[derive(Debug, Default)]
pub struct Sequence {
    next: u64,
    missing: BTreeSet<u64>,
}

impl Sequence {
    pub fn arrived(&mut self, number: u64) -> Arrival {
        if number >= self.next {
            self.missing.extend(self.next..number);
            self.next = number + 1;
            Arrival::InOrder
        } else if self.missing.remove(&number) {
            Arrival::Reordered
        } else {
            Arrival::Duplicate
        }
    }

    pub fn has(&self, number: u64) -> bool {
        number < self.next && !self.missing.contains(&number)
    }
}

#[cfg(test)]
mod tests {
    use super::{Arrival::*, *};

    #[test]
    fn tells_late_from_repeated_from_missing() {
        let mut sequence = Sequence::default();
        assert_eq!(
            [0, 3, 1, 1, 3].map(|number| sequence.arrived(number)),
            [InOrder, InOrder, Reordered, Duplicate, Duplicate]
        );
        assert_eq!([1, 2, 4].map(|number| sequence.has(number)), [true, false, false]);
    }
}
