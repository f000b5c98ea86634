//! Times how long things stay away, counting only the time in which somebody was able to look.

use std::{hash::Hash, mem, time::Duration};

use foldhash::HashMap;

pub struct AbsenceTimer<K> {
    last: HashMap<K, Duration>,
    current: HashMap<K, Duration>,
    elapsed: Duration,
}

impl<K> Default for AbsenceTimer<K> {
    fn default() -> Self {
        Self { last: HashMap::default(), current: HashMap::default(), elapsed: Duration::ZERO }
    }
}

impl<K: Hash + Eq> AbsenceTimer<K> {
    /// Begins a round, `elapsed` after the last. Whatever was not noted in that one starts from zero again.
    pub fn begin(&mut self, elapsed: Duration) {
        (self.last, self.elapsed) = (mem::take(&mut self.current), elapsed);
    }

    /// Notes that `key` is away in this round, and says for how long it has been.
    pub fn note(&mut self, key: K) -> Duration {
        let away = self.last.get(&key).map_or(Duration::ZERO, |away| *away + self.elapsed);
        self.current.insert(key, away);
        away
    }
}
