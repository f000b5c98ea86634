//! Following a task: every event once and in order, whichever node wrote it and whatever announcement was lost.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::log::Log;
use crate::model::{
    Code, Result, TaskId,
    task::{Event, TaskRecord},
};

const RETRY: std::time::Duration = std::time::Duration::from_millis(500);

/// The newest record of each task that is followed on this node.
pub(super) struct Followed {
    log: Arc<Log>,
    tasks: Mutex<HashMap<TaskId, watch::Sender<Arc<TaskRecord>>>>,
}

impl Followed {
    pub fn new(log: Arc<Log>) -> Arc<Self> {
        let followed = Arc::new(Self { log, tasks: Mutex::default() });
        let this = followed.clone();
        followed.log.learned.add(move |task| this.offer(task));
        followed
    }

    /// This node must be among the record's watchers. The follower begins after event number `after`.
    pub fn follow(self: &Arc<Self>, task: Arc<TaskRecord>, after: u64) -> Follower {
        let mut tasks = self.tasks.lock();
        let newest = tasks.entry(task.id.clone()).or_insert_with(|| watch::Sender::new(task.clone())).subscribe();
        drop(tasks);
        // An announcement may have come between the making of this record and now.
        self.offer(&self.log.remember(task));
        Follower { followed: self.clone(), newest, after }
    }

    /// Reads the followed tasks again, in case news of one was lost.
    pub async fn refresh(&self) -> Result<()> {
        let ids: Vec<_> = self.tasks.lock().keys().cloned().collect();
        self.log.load_all(&ids).await?.iter().for_each(|task| self.offer(task));
        Ok(())
    }

    fn offer(&self, task: &Arc<TaskRecord>) {
        if let Some(newest) = self.tasks.lock().get(&task.id) {
            newest.send_if_modified(|known| {
                let is_newer = task.version > known.version;
                if is_newer {
                    *known = task.clone();
                }
                is_newer
            });
        }
    }
}

pub struct Follower {
    followed: Arc<Followed>,
    newest: watch::Receiver<Arc<TaskRecord>>,
    after: u64,
}

impl Follower {
    pub fn task(&self) -> Arc<TaskRecord> {
        self.newest.borrow().clone()
    }

    pub async fn until(&mut self, holds: impl Fn(&TaskRecord) -> bool) {
        _ = self.newest.wait_for(|task| holds(task)).await;
    }

    /// The next events, or none once the task has ended. It waits out a store that is away.
    pub async fn next(&mut self) -> Result<Vec<Event>> {
        let after = self.after;
        self.until(|task| task.events > after || task.state.is_terminal()).await;
        let events = loop {
            match self.followed.log.events(&self.task(), after).await {
                Err(error) if error.code == Code::Unavailable => tokio::time::sleep(RETRY).await,
                events => break events?,
            }
        };
        self.after += events.len() as u64;
        Ok(events)
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let (id, mut tasks) = (self.task().id.clone(), self.followed.tasks.lock());
        // Our own receiver is the last, and goes just after this. Swapping it out here keeps the count exact.
        self.newest = watch::Sender::new(self.task()).subscribe();
        if tasks.get(&id).is_some_and(|newest| newest.receiver_count() == 0) {
            tasks.remove(&id);
        }
    }
}
