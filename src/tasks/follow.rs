//! Following a task: every event once and in order, whichever node wrote it and whatever announcement was lost.
//! The socket, A2A, MCP and webhooks all wait for a task through a [`Follower`].

use std::{collections::VecDeque, sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    events::read_bytes,
    log::Log,
    streams::{RECENT_BYTES, RECENT_CHUNKS, Shown},
};
use crate::{
    budget::{ANSWER_COPIES, Charge, Pool, Share},
    model::{
        Code, Result, TaskId,
        task::{Event, EventKind, TaskHeader},
    },
};

const RETRY: Duration = Duration::from_millis(500);
/// How soon to look again for chunks that were shown to others, and are about to be stored.
const STORED_SOON: Duration = Duration::from_millis(50);

/// What this node knows of a task.
struct View {
    task: Arc<TaskHeader>,
    /// The latest chunks of a stream, with no gap.
    recent: VecDeque<Event>,
    recent_bytes: usize,
    /// The number of the latest event.
    last: u64,
}

impl View {
    fn add_chunks(&mut self, Shown(_, series, segment): &Shown) -> bool {
        let is_open = self.task.log.stream.as_ref().is_some_and(|lease| lease.series == *series);
        let Some(stub) = self.task.log.stream_stub(u64::MAX, 0).filter(|_| is_open) else { return false };
        if self.recent.back().is_some_and(|last| last.number + 1 != segment.first) {
            (self.recent, self.recent_bytes) = Default::default();
        }
        for chunk in segment.clone().into_events(&stub) {
            while (self.recent.len() >= RECENT_CHUNKS || self.recent_bytes + chunk.size > RECENT_BYTES)
                && let Some(first) = self.recent.pop_front()
            {
                self.recent_bytes -= first.size;
            }
            (self.last, self.recent_bytes) = (chunk.number, self.recent_bytes + chunk.size);
            self.recent.push_back(chunk);
        }
        true
    }

    /// The place among the recent chunks of the one after number `after`.
    fn recent_place(&self, after: u64) -> Option<usize> {
        let place = (after + 1).checked_sub(self.recent.front()?.number)? as usize;
        (place < self.recent.len()).then_some(place)
    }
}

/// The tasks that are followed on this node.
pub(super) struct Followed {
    log: Arc<Log>,
    tasks: Mutex<HashMap<TaskId, watch::Sender<View>>>,
}

impl Followed {
    pub fn new(log: Arc<Log>) -> Arc<Self> {
        let followed = Arc::new(Self { log, tasks: Mutex::default() });
        let this = followed.clone();
        followed.log.records.learned.add(move |task| this.offer(task));
        let this = followed.clone();
        followed.log.streams.shown.add(move |shown| {
            this.tasks.lock().get(&shown.0).inspect(|view| _ = view.send_if_modified(|view| view.add_chunks(shown)));
        });
        followed
    }

    /// This node must be among the task's watchers. The follower begins after event number `after`, and what it
    /// reads counts against `share`.
    pub fn follow(self: &Arc<Self>, task: Arc<TaskHeader>, after: u64, share: Arc<Share>) -> Follower {
        let new = || View { task: task.clone(), recent: VecDeque::new(), recent_bytes: 0, last: task.log.events };
        let view = self.tasks.lock().entry(task.id.clone()).or_insert_with(|| watch::Sender::new(new())).subscribe();
        let membership = Membership { followed: self.clone(), id: task.id.clone() };
        // An announcement may have come between the making of this header and now.
        self.offer(&self.log.records.remember(task));
        let charge = share.charge(Pool::Unread, 0);
        Follower { view, after, charge, stops_at_pause: false, reads_contents: true, has_stopped: false, membership }
    }

    pub fn ids(&self) -> Vec<TaskId> {
        self.tasks.lock().keys().cloned().collect()
    }

    pub fn offer(&self, task: &Arc<TaskHeader>) {
        if let Some(view) = self.tasks.lock().get(&task.id) {
            view.send_if_modified(|view| {
                let is_newer = task.version > view.task.version;
                if is_newer {
                    (view.task, view.last) = (task.clone(), view.last.max(task.log.events));
                }
                is_newer
            });
        }
    }
}

/// Forgets a task with its last follower.
struct Membership {
    followed: Arc<Followed>,
    id: TaskId,
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut tasks = self.followed.tasks.lock();
        if tasks.get(&self.id).is_some_and(|view| view.receiver_count() == 0) {
            tasks.remove(&self.id);
        }
    }
}

pub struct Follower {
    view: watch::Receiver<View>,
    /// The number of the last event that it has given.
    after: u64,
    /// For the events that it gave last.
    charge: Charge,
    stops_at_pause: bool,
    reads_contents: bool,
    has_stopped: bool,
    /// It is dropped after `view`, and so finds the count of followers without this one.
    membership: Membership,
}

impl Follower {
    /// It stops once the task asks for something, and not only at its end.
    pub fn until_settled(self) -> Self {
        Self { stops_at_pause: true, ..self }
    }

    /// From now on it gives stubs in place of what is stored apart.
    pub fn skip_contents(&mut self) {
        self.reads_contents = false;
    }

    /// The events that it gave last are no longer in memory.
    pub fn release(&mut self) {
        self.charge.resize(0);
    }

    pub fn task(&self) -> Arc<TaskHeader> {
        self.view.borrow().task.clone()
    }

    pub fn position(&self) -> u64 {
        self.after
    }

    /// Has it give the events after number `after` again.
    pub fn rewind(&mut self, after: u64) {
        self.after = after;
    }

    pub async fn until(&mut self, holds: impl Fn(&TaskHeader) -> bool) {
        _ = self.view.wait_for(|view| holds(&view.task)).await;
    }

    /// Whether it has given all there is, and only a new header can bring more.
    pub fn is_idle(&self) -> bool {
        let view = self.view.borrow();
        view.last <= self.after && view.task.log.stream.is_none() && !view.task.state.is_terminal()
    }

    /// Waits until [`Self::next`] has something to say, or it is idle. Returns whether that is known to be little.
    pub async fn ready(&mut self) -> bool {
        let after = self.after;
        let Ok(view) = self.view.wait_for(|view| view.last > after || view.task.log.stream.is_none()).await else {
            return true;
        };
        let log = &view.task.log;
        let is_inline = || log.tail.iter().all(|entry| entry.number <= after || !needs_reading(entry));
        view.recent_place(after).is_some() || (after >= log.archived() && view.last == log.events && is_inline())
    }

    /// The next events, or none once it has stopped. A caller's message comes as a stub. It waits out a store that is away.
    pub async fn next(&mut self) -> Result<Vec<Event>> {
        self.release();
        let after = self.after;
        while !self.has_stopped {
            _ = self.view.wait_for(|view| view.last > after || view.task.state.is_terminal()).await;
            self.has_stopped = self.view.borrow().last <= after;
            match if self.has_stopped { break } else { self.read().await } {
                Ok(events) if events.is_empty() => tokio::time::sleep(STORED_SOON).await,
                Ok(mut events) => {
                    if let Some(end) = events.iter().position(|event| self.stops_at_pause && event.settles()) {
                        events.truncate(end + 1);
                        self.has_stopped = true;
                    }
                    self.after = events.last().map_or(after, |last| last.number);
                    return Ok(events);
                }
                Err(error) if error.code == Code::Unavailable => tokio::time::sleep(RETRY).await,
                Err(error) => return Err(error),
            }
        }
        Ok(Vec::new())
    }

    /// Waits until the task ends or asks for something. Returns that event, unless the task had ended before.
    pub async fn outcome(&mut self) -> Result<Option<Event>> {
        (self.stops_at_pause, self.reads_contents) = (true, false);
        let mut last = None;
        while let Some(event) = self.next().await?.pop() {
            last = Some(event);
        }
        match last.filter(Event::settles) {
            Some(entry) => self.membership.followed.log.events.whole(&self.membership.id, entry).await.map(Some),
            None => Ok(None),
        }
    }

    async fn read(&mut self) -> Result<Vec<Event>> {
        let (after, events) = (self.after, &self.membership.followed.log.events);
        let (task, last) = {
            let view = self.view.borrow();
            if let Some(place) = view.recent_place(after) {
                return Ok(view.recent.range(place..).cloned().collect());
            }
            (view.task.clone(), view.last)
        };
        let is_logged = after < task.log.events;
        let mut entries = match is_logged {
            true => events.entries(&task, after).await?,
            false => Vec::from_iter(task.log.stream_stub(last, 0)),
        };
        match entries.iter().position(|entry| self.reads_contents && needs_reading(entry)) {
            Some(0) => {
                self.charge.grow_when_free(ANSWER_COPIES * read_bytes(&entries[0])).await;
                let read = match is_logged {
                    true => events.read_stored(&task.id, &entries[0], after).await?,
                    false => events.read(&task.id, &entries[0], after).await?,
                };
                self.charge.resize(read.iter().map(|event| event.size).sum());
                Ok(read)
            }
            stub => {
                entries.truncate(stub.unwrap_or(usize::MAX));
                Ok(entries)
            }
        }
    }
}

/// A follower is told of a caller's message, but not what it says.
fn needs_reading(entry: &Event) -> bool {
    entry.stored.is_some() && !matches!(entry.kind, EventKind::Asked { .. })
}
