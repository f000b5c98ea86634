//! Two links on a simulated bus that loses, repeats, delays and reorders.

use std::collections::HashMap;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

const TICK: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(30);
const WINDOW: usize = 600;

struct End {
    link: Link,
    /// What was pushed, and what arrived, in each epoch.
    pushed: HashMap<u64, Vec<u8>>,
    arrived: HashMap<u64, Vec<u8>>,
    inbox: Vec<Vec<u8>>,
    endings: usize,
}

struct Pair {
    ends: [End; 2],
    rng: StdRng,
}

impl Pair {
    fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let ends = [(); 2].map(|()| End {
            link: Link::new(rng.random::<u32>().into()),
            pushed: HashMap::new(),
            arrived: HashMap::new(),
            inbox: Vec::new(),
            endings: 0,
        });
        Self { ends, rng }
    }

    fn write(&mut self, side: usize) {
        let bytes: Vec<u8> = (0..self.rng.random_range(1..200)).map(|_| self.rng.random()).collect();
        let end = &mut self.ends[side];
        if end.link.is_up() {
            end.link.push(&bytes);
            end.pushed.entry(end.link.epoch()).or_default().extend(bytes);
        }
    }

    /// One tick, in which each batch is lost, repeated or held back with probability `trouble`.
    fn step(&mut self, trouble: f64) {
        for side in 0..2 {
            while let Some(batch) = self.ends[side].link.next_batch(NodeId(side as u64), WINDOW) {
                let link = &self.ends[side].link;
                assert!(link.sent - link.confirmed <= WINDOW as u64);
                let copies =
                    usize::from(!self.rng.random_bool(trouble)) + usize::from(self.rng.random_bool(trouble / 2.));
                self.ends[1 - side].inbox.extend(vec![batch; copies]);
            }
            let end = &mut self.ends[1 - side];
            for batch in end.inbox.extract_if(.., |_| !self.rng.random_bool(trouble)) {
                let mut batch = Bytes::from(batch);
                let arrival = end.link.receive(Header::read(&mut batch).unwrap(), batch);
                end.endings += usize::from(arrival.ended);
                end.arrived.entry(end.link.epoch()).or_default().extend(arrival.bytes);
            }
            end.endings += usize::from(end.link.tick(TICK, true, PATIENCE));
        }
    }

    fn settle(&mut self) {
        (0..100).for_each(|_| self.step(0.));
    }

    /// Each epoch delivered a prefix of what it was given, and the current one all of it.
    fn check(&self, seed: u64) {
        for (sender, receiver) in [(&self.ends[0], &self.ends[1]), (&self.ends[1], &self.ends[0])] {
            for (epoch, arrived) in receiver.arrived.iter().filter(|(_, arrived)| !arrived.is_empty()) {
                assert!(sender.pushed[epoch].starts_with(arrived), "seed {seed}");
            }
            let epoch = sender.link.epoch();
            assert!(sender.link.is_up() && epoch == receiver.link.epoch(), "seed {seed}");
            assert_eq!(sender.pushed[&epoch], receiver.arrived[&epoch], "seed {seed}");
            assert_eq!(sender.link.backlog(), 0, "seed {seed}");
        }
    }
}

#[test]
fn every_byte_arrives_once_and_in_order_on_a_lossy_bus() {
    for seed in 0..100 {
        let mut pair = Pair::new(seed);
        pair.settle();
        for _ in 0..150 {
            (0..2).for_each(|side| pair.write(side));
            pair.step(0.25);
        }
        pair.settle();
        pair.check(seed);
        assert_eq!(pair.ends.map(|end| end.endings), [0, 0], "seed {seed}");
    }
}

#[test]
fn restarts_on_either_side_never_mix_streams_and_the_link_comes_back() {
    for seed in 0..100 {
        let mut pair = Pair::new(seed);
        for _ in 0..200 {
            let side = pair.rng.random_range(0..2);
            match pair.rng.random_range(0..40) {
                0 => _ = pair.ends[side].link.give_up(),
                1 => {
                    // A link is forgotten only long after the bus has dropped its last batch.
                    pair.ends.iter_mut().for_each(|end| end.inbox.clear());
                    pair.ends[side].link = Link::new(pair.rng.random::<u32>().into());
                }
                _ => pair.write(side),
            }
            pair.step(0.2);
        }
        pair.settle();
        (0..2).for_each(|side| pair.write(side));
        pair.settle();
        pair.check(seed);
    }
}

#[test]
fn silence_counts_as_death_only_while_the_bus_works() {
    let ticks_to_end = |bus_works| {
        let mut pair = Pair::new(1);
        pair.settle();
        (1..).find(|_| pair.ends[0].link.tick(TICK, bus_works, PATIENCE)).unwrap()
    };
    assert!((35..=40).contains(&ticks_to_end(true)));
    assert!((295..=300).contains(&ticks_to_end(false)));
}

#[test]
fn a_later_format_is_read_for_as_long_as_it_says_that_we_can() {
    let mut batch = Link::new(1).next_batch(NodeId(9), WINDOW).unwrap();
    batch.extend(b"new field|payload");
    (batch[0], batch[2]) = (FORMAT + 1, HEADER_BYTES as u8 + 10);
    let mut readable = Bytes::from(batch.clone());
    assert_eq!(Header::read(&mut readable).unwrap().from, NodeId(9));
    assert_eq!(readable, "payload");
    batch[1] = FORMAT + 1;
    assert_eq!(Header::read(&mut batch.into()), None);
}
