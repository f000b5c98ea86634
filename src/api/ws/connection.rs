//! The task of one socket: reads it, keeps it alive, and ends it.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Instant, Sleep, sleep, timeout};

use super::{
    commands::RouteCache,
    frame_reader::{AuthBarrier, FrameReader},
    session::Session,
    sockets::SocketSlot,
};
use crate::{
    access::Login,
    model::{Code, NodeId, limits},
    socket::{Close, Decoder, Incoming, coalesce, wire::Reader},
};

const READ_BYTES: usize = 64 << 10;
/// After this many ping intervals of silence, or of a reader that takes nothing, the socket is closed.
const MISSED_PINGS: u8 = 3;
const PAUSE: Duration = Duration::from_millis(2);
/// How long the commands that a client sent before it left get to finish, while its agents are still online.
const LAST_COMMANDS: Duration = Duration::from_secs(2);
/// How long a close frame waits to be read. A reader that has stalled may take a while to come back to it.
const LINGER: Duration = Duration::from_secs(30);

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

struct Connection {
    session: Arc<Session>,
    slot: SocketSlot,
    reader: Reader,
    decoder: Decoder,
    auth_barrier: AuthBarrier,
    route_cache: RouteCache,
    /// A node for which this socket's messages are piling up.
    congested: Option<NodeId>,
    pause: Option<Pin<Box<Sleep>>>,
    silent: u8,
    stuck: u8,
}

enum End {
    /// The socket is broken, or the client has gone.
    Lost,
    /// The client has sent its close frame, with this code.
    Closed(Option<u16>),
    Refused(Close),
}

/// `early` is what the client sent along with its handshake.
pub(super) fn run(
    session: Arc<Session>,
    slot: SocketSlot,
    reader: Reader,
    mut early: Vec<u8>,
    login: Option<Arc<Login>>,
) -> impl Future<Output = ()> {
    session.api.sockets.insert(&session);
    session.admit(login);
    let (decoder, auth_barrier, route_cache, congested, pause, silent, stuck) = Default::default();
    let mut connection =
        Connection { session, slot, reader, decoder, auth_barrier, route_cache, congested, pause, silent, stuck };
    let ended_early = connection.take(&mut early);
    async move {
        let end = match ended_early {
            Some(end) => end,
            None => {
                let mut timer = pin!(sleep(connection.first_tick()));
                poll_fn(|cx| connection.poll(cx, timer.as_mut())).await
            }
        };
        Box::pin(connection.finish(end)).await;
    }
}

impl Connection {
    fn may_stay(&self) -> bool {
        self.session.services().access.check_viewing(self.session.who().ok()).is_ok()
    }

    fn first_tick(&self) -> Duration {
        if self.may_stay() { self.session.api.settings.ping_interval } else { limits::HANDSHAKE }
    }

    fn poll(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<End> {
        if self.session.outbox.drive(cx) {
            if self.session.outbox.is_dead() {
                return Poll::Ready(End::Lost);
            } else if self.session.is_revoked() {
                return Poll::Ready(End::Refused(Close::REVOKED));
            }
        }
        while timer.as_mut().poll(cx).is_ready() {
            if let Some(close) = self.tick() {
                return Poll::Ready(End::Refused(close));
            }
            timer.as_mut().reset(Instant::now() + self.session.api.settings.ping_interval);
        }
        loop {
            ready!(self.poll_room(cx));
            let (end, filled) = ready!(BUFFER.with_borrow_mut(|buffer| {
                self.reader.poll_read(cx, buffer).map(|outcome| match outcome {
                    Err(_) | Ok(0) => (Some(End::Lost), false),
                    Ok(count) => (self.take(&mut buffer[..count]), count >= self.reader.fill(READ_BYTES)),
                })
            }));
            if let Some(end) = end {
                return Poll::Ready(end);
            }
            if filled {
                // There is more, but the other sockets get their turn first.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
    }

    /// Back-pressure: a socket is not read while what it has sent is piling up.
    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            self.take_held();
            let session = &self.session;
            self.congested.take_if(|node| !session.services().mesh.is_congested(*node));
            let most_unread =
                if session.who().is_ok() { 3 * limits::UNREAD_BYTES } else { limits::TOKENLESS_FRAME_BYTES };
            let unread_answers = session.outbox.backlog() > most_unread;
            if self.congested.is_none() && self.auth_barrier.is_open() && !session.queues.is_full() && !unread_answers {
                self.pause = None;
                return Poll::Ready(());
            }
            // Its pongs go unread meanwhile, which is not its fault.
            self.silent = 0;
            ready!(self.pause.get_or_insert_with(|| Box::pin(sleep(PAUSE))).as_mut().poll(cx));
            self.pause = None;
        }
    }

    /// Takes what followed an `auth`, once that has its answer.
    fn take_held(&mut self) {
        if let Some(held) = self.auth_barrier.reopen() {
            self.slot.tokenless.take_if(|_| self.session.who().is_ok());
            coalesce(|| {
                held.into_iter()
                    .fold(
                        FrameReader::new(&self.session, &mut self.auth_barrier, &mut self.route_cache),
                        FrameReader::with,
                    )
                    .finish()
            });
        }
    }

    fn take(&mut self, bytes: &mut [u8]) -> Option<End> {
        self.silent = 0;
        let (session, mut end) = (&self.session, None);
        let limit = Cell::new(if session.who().is_ok() { limits::FRAME_BYTES } else { limits::TOKENLESS_FRAME_BYTES });
        coalesce(|| {
            let mut frame_reader = FrameReader::new(session, &mut self.auth_barrier, &mut self.route_cache);
            let decoded = self.decoder.feed(bytes, &limit, |incoming| match incoming {
                _ if end.is_some() => {}
                Incoming::Text(text) => {
                    frame_reader.take(text);
                    if frame_reader.awaits_auth() {
                        limit.set(limits::FRAME_BYTES);
                    }
                }
                Incoming::Binary => {
                    session.send_error(None, None, &Code::InvalidJson.because("not JSON: the frame is not UTF-8"))
                }
                Incoming::TooLarge => {
                    session.send_error(
                        None,
                        None,
                        &Code::TooLarge.because(format!("a frame is at most {} bytes here", limit.get())),
                    );
                }
                Incoming::Ping(payload) => session.outbox.pong(payload),
                Incoming::Pong(payload) => session.outbox.ponged(payload),
                Incoming::Close(code) => end = Some(End::Closed(code)),
            });
            self.congested = frame_reader.finish();
            end.or(decoded.err().map(End::Refused))
        })
    }

    fn tick(&mut self) -> Option<Close> {
        self.stuck = if self.session.outbox.is_stuck() { self.stuck + 1 } else { 0 };
        self.silent += 1;
        if !self.may_stay() {
            return Some(Close::NO_TOKEN);
        }
        if self.stuck >= MISSED_PINGS {
            return Some(Close::STALLED);
        }
        if self.session.outbox.backlog() > 0 {
            // A ping would wait behind the backlog, so the reader's progress is what counts.
            self.silent = self.silent.min(1);
        } else if self.silent > MISSED_PINGS {
            return Some(Close::SILENT);
        } else if self.silent > 1 {
            self.session.outbox.ping();
        }
        None
    }

    async fn finish(mut self, end: End) {
        while !self.auth_barrier.is_open() {
            sleep(PAUSE).await;
            self.take_held();
        }
        let session = self.session.clone();
        session.services().monitor.detach(&session.outbox);
        match end {
            End::Lost => session.outbox.kill(),
            End::Closed(code) => {
                session.outbox.close(Close { code: code.unwrap_or(Close::NORMAL.code), ..Close::NORMAL })
            }
            End::Refused(close @ (Close::STALLED | Close::REVOKED)) => session.outbox.abandon(close),
            End::Refused(close) => session.outbox.close(close),
        }
        let leave = async {
            let last_commands = async {
                while !session.queues.is_idle() {
                    sleep(PAUSE).await;
                }
            };
            let mut last_commands = pin!(last_commands);
            if timeout(LAST_COMMANDS, &mut last_commands).await.is_err() {
                session.withdraw();
                last_commands.await;
            }
            session.withdraw();
        };
        let linger = async move {
            _ = timeout(LINGER, poll_fn(|cx| self.poll_linger(cx, matches!(end, End::Closed(_))))).await;
            self.session.outbox.kill();
        };
        tokio::join!(leave, linger);
        session.api.sockets.remove(&session);
    }

    /// Writes the close frame, and waits for the client to hang up. Closing with input unread would reset the
    /// connection, and the client might never see the code.
    fn poll_linger(&mut self, cx: &mut Context<'_>, client_closed: bool) -> Poll<()> {
        let outbox = &self.session.outbox;
        outbox.drive(cx);
        if outbox.is_dead() || (outbox.hang_up_if_flushed() && client_closed) {
            return Poll::Ready(());
        }
        BUFFER.with_borrow_mut(|buffer| {
            while let Ok(1..) = ready!(self.reader.poll_read(cx, buffer)) {}
            Poll::Ready(())
        })
    }
}
