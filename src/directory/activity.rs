//! What agents are doing. The owning node decides, and tells the others in periodic batches.

use serde::{Deserialize, Serialize};
use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::{Directory, Entry, Event, Presence, Update, Work};
use crate::{
    mesh::Method,
    model::{Address, NodeId, agent::Activity},
};

const ROUND: Duration = Duration::from_millis(50);
const RECEIVING_LASTS: Duration = Duration::from_secs(2);
const REPORTING_LASTS: Duration = Duration::from_secs(1);
/// While this many agents show a passing activity, no more begin to show `recibiendo`. Watching must not slow routing.
const MOST_PASSING: usize = 500;

/// What one address is doing, as its node tells the others.
#[derive(Serialize, Deserialize)]
pub(super) struct ActivityReport {
    address: Address,
    activity: Activity,
    load: u32,
}

struct Tracked {
    presence: Arc<Presence>,
    /// Since the other nodes were last told.
    changed: bool,
}

#[derive(Default)]
pub(super) struct ActivityTracker {
    /// The presences with a change to share, or a passing activity to end.
    unsettled: Mutex<HashMap<Address, Tracked>>,
    count: AtomicUsize,
    wake: Notify,
}

impl Directory {
    /// One of this node's agents was sent a message or a resource.
    pub fn show_receiving(&self, presence: &Arc<Presence>) {
        if self.activities.count.load(Ordering::Relaxed) < MOST_PASSING && presence.work().activity == Activity::Idle {
            self.update(presence, |work| show(work, Activity::Receiving));
        }
    }

    /// One of this node's agents now has `load` tasks in progress. `began` says that one is new.
    pub fn show_load(&self, presence: &Arc<Presence>, load: u32, began: bool) {
        self.update(presence, |work| {
            work.load = load;
            if began {
                show(work, Activity::Processing);
            } else if load == 0 && work.activity == Activity::Processing {
                show(work, Activity::Idle);
            }
        });
    }

    /// Sets the activity of these presences, on whichever node.
    pub async fn show(&self, agent: &Entry, activity: Activity) {
        let call = |presence: &Arc<Presence>| {
            let address = presence.address;
            self.mesh.call::<_, ()>(address.node, Method::Directory, &Update::Show { address, activity })
        };
        _ = tokio::time::timeout(ROUND * 10, join_all(agent.presences.iter().map(call))).await;
    }

    pub(super) fn show_here(&self, address: Address, activity: Activity) {
        if let Some(presence) = self.at(address) {
            self.update(&presence, |work| show(work, activity));
        }
    }

    pub(super) fn heard_work(&self, all: &[ActivityReport]) {
        for &ActivityReport { address, activity, load } in all {
            if let Some(presence) = self.at(address) {
                *presence.work.lock() = Work { activity, load, until: None };
            }
        }
        self.events.tell(&Event::Activity);
    }

    /// Redis has no activities, so a node that has read a peer's addresses asks for them.
    pub(super) fn ask_for_work(&self, peer: NodeId) {
        self.mesh.tell([peer], Method::Directory, &Update::ShareWork);
    }

    pub(super) fn share_all_work(&self) {
        let busy = |presence: &&Arc<Presence>| presence.work().load > 0 || presence.work().activity != Activity::Idle;
        self.local().iter().filter(busy).for_each(|presence| self.update(presence, |_| {}));
    }

    fn update(&self, presence: &Arc<Presence>, change: impl FnOnce(&mut Work)) {
        change(&mut presence.work.lock());
        let mut unsettled = self.activities.unsettled.lock();
        unsettled.insert(presence.address, Tracked { presence: presence.clone(), changed: true });
        self.activities.count.store(unsettled.len(), Ordering::Relaxed);
        drop(unsettled);
        self.activities.wake.notify_one();
        self.events.tell(&Event::Activity);
    }

    pub(super) async fn share_work(self: Arc<Self>) {
        loop {
            let changes = self.settle();
            if !changes.is_empty() {
                self.mesh.tell(self.mesh.peers(), Method::Directory, &Update::Working(changes));
                self.events.tell(&Event::Activity);
            }
            sleep(ROUND).await;
            if self.activities.count.load(Ordering::Relaxed) == 0 {
                self.activities.wake.notified().await;
            }
        }
    }

    /// Ends the passing activities whose time has come. Returns what to share.
    fn settle(&self) -> Vec<ActivityReport> {
        let (now, mut changes, mut unsettled) = (Instant::now(), Vec::new(), self.activities.unsettled.lock());
        unsettled.retain(|address, Tracked { presence, changed }| {
            let mut work = presence.work.lock();
            let ended = work.until.take_if(|until| *until <= now).is_some();
            if ended {
                let resumes = work.load > 0 && work.activity == Activity::Reporting;
                work.activity = if resumes { Activity::Processing } else { Activity::Idle };
            }
            if mem::take(changed) || ended {
                changes.push(ActivityReport { address: *address, activity: work.activity, load: work.load });
            }
            work.until.is_some()
        });
        self.activities.count.store(unsettled.len(), Ordering::Relaxed);
        changes
    }
}

fn show(work: &mut Work, activity: Activity) {
    let lasts = match activity {
        Activity::Receiving => Some(RECEIVING_LASTS),
        Activity::Reporting => Some(REPORTING_LASTS),
        Activity::Idle | Activity::Processing => None,
    };
    (work.activity, work.until) = (activity, lasts.map(|lasts| Instant::now() + lasts));
}
