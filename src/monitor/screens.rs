//! Sends `state` to the sockets that want it, in rounds, within a budget of bytes.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::Monitor;
use crate::model::user::Identity;

const ROUND: Duration = Duration::from_millis(50);
const BYTES_PER_SECOND: f64 = 4e6;
/// Serialising a byte costs about as much as sending this many.
const RENDER_COST: usize = 4;
/// What a write costs besides its bytes.
const WRITE_COST: usize = 4096;
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const MOST_RENDERED: usize = 256;

/// Where `state` is shown.
pub trait Display: Send + Sync {
    /// Replaces any document that it has not passed on yet.
    fn show(&self, document: Bytes);
}

struct Screen {
    display: Arc<dyn Display>,
    viewer: Option<Arc<Identity>>,
    /// The version that it has, or 0.
    shown: u64,
    urgent: bool,
}

#[derive(Default)]
struct ScreenList {
    screens: HashMap<u64, Screen>,
    /// Those that have just connected, or sent a command.
    urgent: VecDeque<u64>,
}

#[derive(Default)]
pub(super) struct Screens {
    list: Mutex<ScreenList>,
    version: AtomicU64,
    wake: Notify,
}

impl Screens {
    pub fn changed(&self) {
        self.version.fetch_add(1, Relaxed);
        self.wake.notify_one();
    }
}

/// One round's documents, by viewer, and what has been spent of the budget.
#[derive(Default)]
struct Round {
    rendered: HashMap<Option<Arc<Identity>>, (u64, Bytes)>,
    spent: usize,
}

impl Monitor {
    /// Shows `state` to a socket from now on, as `viewer` may see it.
    pub fn attach(&self, id: u64, display: Arc<dyn Display>, viewer: Option<Arc<Identity>>) {
        self.screens.list.lock().screens.insert(id, Screen { display, viewer, shown: 0, urgent: false });
        self.attend(id);
    }

    pub fn detach(&self, id: u64) {
        let mut list = self.screens.list.lock();
        if list.screens.remove(&id).is_some_and(|screen| screen.urgent) {
            list.urgent.retain(|other| *other != id);
        }
    }

    /// Moves a socket to the front of the line.
    pub fn attend(&self, id: u64) {
        let list = &mut *self.screens.list.lock();
        if list.screens.get_mut(&id).is_some_and(|screen| !std::mem::replace(&mut screen.urgent, true)) {
            list.urgent.push_back(id);
            self.screens.wake.notify_one();
        }
    }

    pub(super) async fn keep_showing(self: Arc<Self>) {
        loop {
            self.screens.wake.notified().await;
            let (mut round, version) = (Round::default(), self.screens.version.load(Relaxed) + 1);
            let line: Vec<_> = self.screens.list.lock().screens.keys().copied().collect();
            // The urgent take every other turn, so that neither they nor the rest can be starved.
            for next in line {
                if let Some(urgent) = self.next_urgent() {
                    self.show(urgent, self.screens.version.load(Relaxed) + 1, &mut round);
                }
                self.show(next, version, &mut round);
                if round.debt() >= SHORTEST_PAUSE {
                    sleep(round.debt()).await;
                    round.spent = 0;
                }
            }
            sleep(ROUND).await;
        }
    }

    fn next_urgent(&self) -> Option<u64> {
        let mut list = self.screens.list.lock();
        let id = list.urgent.pop_front()?;
        list.screens.get_mut(&id)?.urgent = false;
        Some(id)
    }

    /// Gives a screen a document that is at least as new as `version`.
    fn show(&self, id: u64, version: u64, round: &mut Round) {
        let list = self.screens.list.lock();
        let Some(screen) = list.screens.get(&id).filter(|screen| screen.shown < version) else { return };
        let (display, viewer) = (screen.display.clone(), screen.viewer.clone());
        drop(list);
        let (shown, frame) =
            round.rendered.get(&viewer).filter(|(rendered, _)| *rendered >= version).cloned().unwrap_or_else(|| {
                let rendered = (self.screens.version.load(Relaxed) + 1, Bytes::from(self.state(viewer.as_deref())));
                round.spent += RENDER_COST * rendered.1.len();
                if round.rendered.len() >= MOST_RENDERED {
                    round.rendered.clear();
                }
                round.rendered.insert(viewer.clone(), rendered.clone());
                rendered
            });
        round.spent += WRITE_COST + frame.len();
        display.show(frame);
        // It may have signed in meanwhile, and then needs another document.
        if let Some(screen) = self.screens.list.lock().screens.get_mut(&id).filter(|screen| screen.viewer == viewer) {
            screen.shown = shown;
        }
    }
}

impl Round {
    fn debt(&self) -> Duration {
        Duration::from_secs_f64(self.spent as f64 / BYTES_PER_SECOND)
    }
}
