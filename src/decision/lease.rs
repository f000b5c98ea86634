//! Whether this node leads, as a pure state machine: the cluster's answers and the time go in.

use std::time::{Duration, Instant};

use crate::model::NodeId;

pub const LIFE: Duration = Duration::from_secs(3);
pub const RENEWAL: Duration = Duration::from_millis(300);
/// Allows for clocks that run at slightly different rates.
const MARGIN: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Lease(Option<(NodeId, Instant)>);

impl Lease {
    /// The cluster said that `holder` has the lease. Its life counts from when we `asked`, as the answer may have
    /// been held up for any time.
    pub fn answered(&mut self, holder: NodeId, asked: Instant) {
        self.0 = Some((holder, asked + LIFE - MARGIN));
    }

    /// Gives the lease up, if it is `node`'s.
    pub fn forget(&mut self, node: NodeId) {
        self.0.take_if(|(holder, _)| *holder == node);
    }

    /// The holder, for as long as the last answer can be trusted.
    pub fn holder(&self, now: Instant) -> Option<NodeId> {
        self.0.filter(|(_, until)| now < *until).map(|(holder, _)| holder)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    /// Three nodes ask one server. Requests and answers are lost, repeated, and delayed past the lease's life.
    #[test]
    fn two_nodes_never_lead_at_once_and_one_leads_when_the_trouble_ends() {
        for seed in 0..200 {
            let (mut rng, start) = (StdRng::seed_from_u64(seed), Instant::now());
            let (mut leases, mut server) = ([Lease::default(); 3], None::<(NodeId, Instant)>);
            // When each arrives, at which node or from it, when it was asked, and the answer if it is one.
            let mut in_flight: Vec<(Instant, usize, Instant, Option<NodeId>)> = Vec::new();
            let mut leaders = 0;
            for step in 0..500 {
                let (now, trouble) = (start + RENEWAL * step, if step < 400 { 0.4 } else { 0. });
                let mut send = |in_flight: &mut Vec<_>, node, asked, answer| {
                    for _ in 0..usize::from(!rng.random_bool(trouble)) + usize::from(rng.random_bool(trouble / 4.)) {
                        let delay = if rng.random_bool(trouble) {
                            LIFE.mul_f64(rng.random_range(0. ..3.))
                        } else {
                            Duration::ZERO
                        };
                        in_flight.push((now + delay, node, asked, answer));
                    }
                };
                // Each node falls silent for long enough to lose the lease, and forgets it as a restart would.
                let silent = (step < 400).then_some((step as usize / 30 + seed as usize) % 3);
                silent.filter(|_| step % 30 == 29).into_iter().for_each(|node| leases[node] = Lease::default());
                (0..3).filter(|node| Some(*node) != silent).for_each(|node| send(&mut in_flight, node, now, None));
                for (_, node, asked, answer) in in_flight.extract_if(.., |(due, ..)| *due <= now).collect::<Vec<_>>() {
                    if let Some(holder) = answer {
                        leases[node].answered(holder, asked);
                    } else {
                        server.take_if(|(holder, until)| holder.0 == node as u64 || *until <= now);
                        let holder = server.get_or_insert((NodeId(node as u64), now + LIFE)).0;
                        send(&mut in_flight, node, asked, Some(holder));
                    }
                }
                leaders = (0..3).filter(|node| leases[*node].holder(now) == Some(NodeId(*node as u64))).count();
                assert!(leaders <= 1, "seed {seed}, step {step}");
            }
            assert_eq!(leaders, 1, "seed {seed}");
        }
    }
}
