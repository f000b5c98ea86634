//! Every node's maintenance job: heals whatever announcements it has missed.
//!
//! News is lost when contact with a node is, so that is when all tasks that matter here are read again. In between,
//! only a page of them is read at a time, so a backlog costs no more for being long.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{Tasks, records::PAGE};
use crate::{
    background,
    model::{Result, TaskId},
    store::TaskQuery,
};

const PERIOD: Duration = Duration::from_secs(5);
/// A write that a lost node had begun has landed after this long, or never will.
const WRITES_LAND: Duration = Duration::from_secs(10);
/// A node that becomes the leader within this long still looks at an agent that has left.
const DEPARTURES_KEPT: Duration = Duration::from_secs(30);
/// How many tasks that only wait are read in a round, while the bus works.
const WAITING_PAGE: usize = 50;

/// Goes round some tasks, a page at a time.
#[derive(Default)]
struct Rotation(Vec<TaskId>);

impl Rotation {
    fn next(&mut self, count: usize, all: impl FnOnce() -> Vec<TaskId>) -> Vec<TaskId> {
        if self.0.is_empty() || count == usize::MAX {
            self.0 = all();
        }
        self.0.split_off(self.0.len().saturating_sub(count))
    }
}

impl Tasks {
    pub(super) async fn keep_fresh(self: Arc<Self>) {
        let (mut active, mut waiting, mut read_all_at) = (Rotation::default(), Rotation::default(), None);
        loop {
            let missed_news = timeout(PERIOD, self.missed_news.notified()).await.is_ok();
            let reads_all = missed_news || read_all_at.take_if(|time| *time <= Instant::now()).is_some();
            if missed_news {
                read_all_at = Some(Instant::now() + WRITES_LAND);
            }
            let [of_active, of_waiting] = match (reads_all, self.mesh.bus_works()) {
                (true, _) => [usize::MAX; 2],
                (false, true) => [PAGE, WAITING_PAGE],
                (false, false) => [PAGE; 2],
            };
            let mut ids = active.next(of_active, || [self.followed.ids(), self.dispatchers.held()].concat());
            ids.extend(waiting.next(of_waiting, || [self.notifiers.ids(), self.webhook_senders.ids()].concat()));
            ids.sort_unstable();
            ids.dedup();
            if !background::report(self.read_again(&ids).await) && reads_all {
                read_all_at = Some(Instant::now());
            }
            background::report(self.log.records.settle_doubts().await);
            self.log.events.free_cache();
            self.departed.lock().retain(|_, left| left.elapsed() < DEPARTURES_KEPT);
        }
    }

    async fn read_again(&self, ids: &[TaskId]) -> Result<()> {
        for some in ids.chunks(PAGE) {
            for task in self.log.records.find(TaskQuery::Ids(some), PAGE).await? {
                self.log.records.learned.tell(&self.log.records.newest(task));
            }
        }
        Ok(())
    }
}
