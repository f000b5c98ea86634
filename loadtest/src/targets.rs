//! A table of our figures beside a peer's, and beside their targets. A missed target fails no run.

use crate::report::{Table, figure};

/// The most that a figure of ours should be.
#[derive(Clone, Copy)]
pub enum Limit {
    TimesPeer(f64),
    Fixed(f64),
}

pub struct Comparison {
    pub measure: String,
    pub ours: f64,
    pub peer: Option<f64>,
    pub limit: Option<Limit>,
}

impl Comparison {
    fn row(&self) -> Vec<String> {
        let (target, most) = match self.limit {
            Some(Limit::TimesPeer(times)) => (format!("at most {times}× the peer"), self.peer.map(|peer| peer * times)),
            Some(Limit::Fixed(most)) => (format!("under {most}"), Some(most)),
            None => (String::new(), None),
        };
        let ratio = |other: Option<f64>| other.map(|other| format!("{:.2}", self.ours / other)).unwrap_or_default();
        let peer = self.peer.map(figure).unwrap_or_default();
        vec![self.measure.clone(), figure(self.ours), peer, ratio(self.peer), target, ratio(most)]
    }
}

/// A target is met where the last column is at most 1.
pub fn table(peer: &'static str, comparisons: &[Comparison]) -> Table {
    Table {
        head: vec!["Measure", "Ours", peer, "Ours / peer", "Target", "Ours / target"],
        rows: comparisons.iter().map(Comparison::row).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_that_depends_on_the_peer_is_judged_only_when_there_is_one() {
        let ratio = |peer, limit| Comparison { measure: String::new(), ours: 30., peer, limit }.row().remove(5);
        assert_eq!(ratio(Some(20.), Some(Limit::TimesPeer(0.5))), "3.00");
        assert_eq!(ratio(None, Some(Limit::TimesPeer(0.5))), "");
        assert_eq!(ratio(None, Some(Limit::Fixed(100.))), "0.30");
    }
}
