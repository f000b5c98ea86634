//! Durable messages, on the recipient's node: delivering them in order, and again until they are confirmed.
//!
//! The store is the truth. A message also comes with its announcement, and is delivered from there only when
//! nothing older from its sender can still be waiting unseen.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use futures_util::{FutureExt, future::OptionFuture};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::{
    background,
    directory::{self, Directory, Presence},
    mesh::{Mesh, Method},
    model::{Address, AgentKey, Result, message::MessageNumber},
    queue::{Batcher, Job, every},
    store::Store,
};

/// How many messages may be delivered and not yet confirmed.
const WINDOW: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;
/// Pages are in memory before any sink is charged for them.
const PAGES_AT_ONCE: usize = 8;
/// How long an empty delivery window is kept. It must outlast any announcement that is still on its way.
const IDLE: Duration = Duration::from_mins(2);
const TICK: Duration = Duration::from_millis(250);
const MOST_SENDERS: usize = 10_000;

#[derive(Serialize, Deserialize)]
pub(super) enum Notice {
    Posted(Vec<Pushed>),
    Confirmed(Vec<MessageNumber>),
    /// There may be messages that nobody announced.
    Look,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pushed {
    /// The sender's socket.
    pub socket: u64,
    pub message: Option<(MessageNumber, String)>,
}

impl Job for Notice {}

struct Arrival(Arc<Presence>);

impl Job for Arrival {}

struct Delivered {
    at: Instant,
    bytes: usize,
}

struct DeliveryWindow {
    /// Delivered and not confirmed.
    out: BTreeMap<MessageNumber, Delivered>,
    /// Whether the store may hold messages that are not out.
    behind: bool,
    /// The highest message that was read from the store. An announcement of one up to it may be stale.
    read_up_to: MessageNumber,
    /// The sockets whose earlier messages, from whichever socket, we are known to have seen.
    senders: HashSet<u64>,
    used: Instant,
}

pub(super) struct DeliveryWindows {
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    directory: Arc<Directory>,
    redeliver_after: Duration,
    windows: Mutex<HashMap<Address, DeliveryWindow>>,
    notices: Batcher<Address, Notice, ()>,
    arrivals: Batcher<(), Arrival, ()>,
    page_reads: Semaphore,
}

impl DeliveryWindows {
    pub fn new(
        mesh: Arc<Mesh>,
        store: Arc<dyn Store>,
        directory: Arc<Directory>,
        redeliver_after: Duration,
    ) -> Arc<Self> {
        let (windows, notices, arrivals) = Default::default();
        let windows = Arc::new(Self {
            mesh,
            store,
            directory,
            redeliver_after,
            windows,
            notices,
            arrivals,
            page_reads: Semaphore::new(PAGES_AT_ONCE),
        });
        let this = windows.clone();
        windows.mesh.serve(Method::Mail, move |_, (address, notice), reply| reply.later(this.take(address, notice)));
        let this = windows.clone();
        windows.mesh.events.add(move |_| {
            // Announcements may have been lost.
            this.windows.lock().values_mut().for_each(|window| window.behind = true);
        });
        let this = windows.clone();
        windows.directory.events.add(move |event| {
            if let directory::Event::Down(gone) = event
                && let Some(next) = this.reader(&gone.profile.key()).filter(|next| next.connection.is_some())
            {
                this.look_for_mail(next);
            }
        });
        background::spawn("mail redelivery", windows.clone().keep_delivering());
        windows
    }

    /// Of a shared agent's replicas, the oldest gets the mail, which keeps it in order.
    fn reader(&self, mailbox: &AgentKey) -> Option<Arc<Presence>> {
        self.directory.entry_of(mailbox)?.presences.into_iter().next()
    }

    /// Tells the mailbox's reader at once. The future ends when its node has acted.
    pub fn notify(&self, mailbox: &AgentKey, notice: Notice) -> impl Future<Output = ()> + use<> {
        let call = |to: Arc<Presence>| self.mesh.call::<_, ()>(to.address.node, Method::Mail, &(to.address, notice));
        OptionFuture::from(self.reader(mailbox).map(call)).map(drop)
    }

    pub fn look_for_mail(self: &Arc<Self>, presence: Arc<Presence>) {
        drop(self.arrivals.submit((), Arrival(presence), self, Self::look_for_all));
    }

    /// Of the messages that are out at an address, those of at least `bytes`, and the others.
    pub fn split_by_size(&self, address: Address, bytes: usize) -> (Vec<MessageNumber>, Vec<MessageNumber>) {
        let windows = self.windows.lock();
        let Some(DeliveryWindow { out, .. }) = windows.get(&address) else { return Default::default() };
        out.keys().partition(|number| out[number].bytes >= bytes)
    }

    /// One query says which of many agents have mail. If it fails, the leader's sweep makes up for it.
    async fn look_for_all(self: Arc<Self>, (): (), arrivals: Vec<Arrival>) -> Result<Vec<Result<()>>> {
        let keys: Vec<_> = arrivals.iter().map(|arrival| arrival.0.profile.key()).collect();
        self.store.mailboxes(&keys).await?.iter().for_each(|mailbox| drop(self.notify(mailbox, Notice::Look)));
        Ok(Vec::new())
    }

    fn take(self: &Arc<Self>, address: Address, notice: Notice) -> impl Future<Output = Result<()>> + use<> {
        self.notices.submit(address, notice, self, Self::take_all)
    }

    async fn take_all(self: Arc<Self>, address: Address, notices: Vec<Notice>) -> Result<Vec<Result<()>>> {
        let done = vec![Ok(()); notices.len()];
        let presence = self.directory.still_at(address).await;
        // The notices are lost, and the store has all that they said.
        let presence = presence.inspect_err(|_| {
            self.with_window(address, |window| (window.out, window.behind) = (BTreeMap::new(), true))
        })?;
        let Some(presence) = presence else { return Ok(done) };
        let Some(sink) = presence.connection.as_ref().map(|connection| &connection.sink) else { return Ok(done) };
        let deliver = |window: &mut DeliveryWindow, (id, frame): (MessageNumber, String)| {
            sink.send_stored(&frame);
            window.out.insert(id, Delivered { at: Instant::now(), bytes: frame.len() });
            self.directory.show_receiving(&presence);
        };
        self.with_window(address, |window| {
            for notice in notices {
                match notice {
                    Notice::Look => window.behind = true,
                    Notice::Confirmed(ids) => ids.iter().for_each(|id| _ = window.out.remove(id)),
                    Notice::Posted(all) => {
                        for Pushed { socket, message } in all {
                            window.behind |=
                                window.senders.insert(socket) || window.out.len() >= WINDOW || sink.credit() == 0;
                            match message {
                                Some((id, _)) if window.out.contains_key(&id) => {}
                                Some(message) if !window.behind && message.0 > window.read_up_to => {
                                    deliver(window, message)
                                }
                                _ => window.behind = true,
                            }
                        }
                    }
                }
            }
            if sink.is_drained() && window.is_overdue(self.redeliver_after) {
                (window.out, window.behind) = (BTreeMap::new(), true);
            }
        });
        while self.with_window(address, |window| window.behind)
            && let Ok(_turn) = self.page_reads.acquire().await
            && let bytes @ 1.. = sink.credit().min(PAGE_BYTES)
            && let Some(out) = self.with_window(address, DeliveryWindow::begin_reading)
        {
            let room = WINDOW - out.len();
            let page = self.store.messages(&presence.profile.key(), &out, room, bytes).await;
            self.with_window(address, |window| {
                // A page that is full may have more behind it.
                let is_all = |page: &Vec<(MessageNumber, String)>| {
                    page.len() < room && page.iter().map(|(_, frame)| frame.len()).sum::<usize>() < bytes
                };
                window.behind |= !page.as_ref().is_ok_and(is_all);
                for message in page? {
                    window.read_up_to = window.read_up_to.max(message.0);
                    deliver(window, message);
                }
                Ok(())
            })?;
        }
        Ok(done)
    }

    fn with_window<T>(&self, address: Address, change: impl FnOnce(&mut DeliveryWindow) -> T) -> T {
        let mut windows = self.windows.lock();
        let (out, senders) = Default::default();
        let window = windows.entry(address).or_insert(DeliveryWindow {
            out,
            senders,
            behind: false,
            read_up_to: MessageNumber(0),
            used: Instant::now(),
        });
        window.used = Instant::now();
        change(window)
    }

    /// Goes on where a full socket or a failed read left off, and delivers again what stays unconfirmed.
    async fn keep_delivering(self: Arc<Self>) {
        let mut ticker = every(TICK);
        loop {
            ticker.tick().await;
            let mut due = Vec::new();
            self.windows.lock().retain(|address, window| {
                if (window.behind && window.has_room()) || window.is_overdue(self.redeliver_after) {
                    due.push(*address);
                }
                let idle = window.out.is_empty() && !window.behind && window.used.elapsed() > IDLE;
                !idle && self.directory.at(*address).is_some()
            });
            due.into_iter().for_each(|address| drop(self.take(address, Notice::Confirmed(Vec::new()))));
        }
    }
}

impl DeliveryWindow {
    /// Reading waits for half the window, so that each read is worth its query.
    fn has_room(&self) -> bool {
        self.out.len() <= WINDOW / 2
    }

    fn is_overdue(&self, after: Duration) -> bool {
        self.out.first_key_value().is_some_and(|(_, delivered)| delivered.at.elapsed() > after)
    }

    /// If the store should be read now, the messages to leave out.
    fn begin_reading(&mut self) -> Option<Vec<MessageNumber>> {
        if self.senders.len() > MOST_SENDERS {
            self.senders.clear();
        }
        (self.has_room() && std::mem::take(&mut self.behind)).then(|| self.out.keys().copied().collect())
    }
}
