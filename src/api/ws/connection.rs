//! The task of one socket: reads it, keeps it alive, and ends it.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::{
    flow_control::FlowControl,
    frame_reader::{FrameReader, ReaderState},
    liveness::{Liveness, READING_TICK},
    session::Session,
    sockets::SocketSlot,
};
use crate::{
    access::Login,
    model::{Code, limits},
    queue::coalesce,
    sink::Sink,
    socket::{Close, Decoder, Incoming, Reading, wire::Reader},
};

const READ_BYTES: usize = 64 << 10;
/// A socket that must not be read is looked at again after this, and then ever more seldom.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// How long the commands that a client sent before it left get to finish, while its agents are still online.
const LAST_COMMANDS: Duration = Duration::from_secs(2);
/// How long a close frame waits to be read. A reader that has stalled may take a while to come back to it.
const LINGER: Duration = Duration::from_secs(30);
/// The sender of a half-written message is told once its reader has taken nothing for this long.
const LAST_WRITES: Duration = Duration::from_millis(1500);

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

struct Connection {
    session: Arc<Session>,
    slot: SocketSlot,
    reader: Reader,
    decoder: Decoder,
    frames: ReaderState,
    flow: FlowControl,
    liveness: Liveness,
    /// It runs while the client has live messages to read.
    reading_timer: Option<Pin<Box<Sleep>>>,
    pause: Option<BoxFuture<'static, ()>>,
    pauses: u8,
}

#[derive(Clone, Copy)]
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
    let (decoder, frames, flow, liveness, reading_timer, pause, pauses) = Default::default();
    let mut connection =
        Connection { session, slot, reader, decoder, frames, flow, liveness, reading_timer, pause, pauses };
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

    fn poll(&mut self, cx: &mut Context<'_>, timer: Pin<&mut Sleep>) -> Poll<End> {
        if self.session.outbox.drive(cx) {
            if self.session.outbox.is_dead() {
                // A write has failed, but the client's close frame may have come before that.
                return Poll::Ready(self.read_last(cx).unwrap_or(End::Lost));
            } else if self.session.is_revoked() {
                return Poll::Ready(End::Refused(Close::REVOKED));
            } else if self.reading_timer.is_none() && self.session.outbox.needs_checks() {
                self.reading_timer = Some(Box::pin(sleep(READING_TICK)));
            }
        }
        if let Some(close) = self.poll_timers(cx, timer) {
            return Poll::Ready(End::Refused(close));
        }
        loop {
            let most = ready!(self.poll_allowance(cx)).min(READ_BYTES);
            let (end, filled) = ready!(BUFFER.with_borrow_mut(|buffer| {
                self.reader.poll_read(cx, &mut buffer[..most]).map(|outcome| match outcome {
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

    fn read_last(&mut self, cx: &mut Context<'_>) -> Option<End> {
        BUFFER.with_borrow_mut(|buffer| {
            let Poll::Ready(Ok(count)) = self.reader.poll_read(cx, buffer) else { return None };
            self.take(&mut buffer[..count])
        })
    }

    fn poll_timers(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Option<Close> {
        let (outbox, settings) = (&self.session.outbox, &self.session.api.settings);
        while timer.as_mut().poll(cx).is_ready() {
            if let Some(close) = if self.may_stay() { self.liveness.tick(outbox) } else { Some(Close::NO_TOKEN) } {
                return Some(close);
            }
            timer.as_mut().reset(Instant::now() + settings.ping_interval);
        }
        while let Some(timer) = &mut self.reading_timer
            && timer.as_mut().poll(cx).is_ready()
        {
            timer.as_mut().reset(Instant::now() + READING_TICK);
            let reading = outbox.check_reading();
            self.reading_timer.take_if(|_| reading == Reading::Done);
            if let Some(close) = self.liveness.tick_reading(outbox, reading, settings.read_timeout) {
                return Some(close);
            }
        }
        None
    }

    /// Waits until there may be something to read, and room for it.
    fn poll_allowance(&mut self, cx: &mut Context<'_>) -> Poll<usize> {
        loop {
            self.take_held();
            if !self.frames.awaits_auth() {
                ready!(self.reader.poll_readable(cx));
                if let allowance @ 1.. = self.flow.allowance(&self.session) {
                    (self.pause, self.pauses) = (None, 0);
                    return Poll::Ready(allowance);
                }
            }
            // Its pongs go unread meanwhile, which is not its fault.
            self.liveness.heard();
            let (share, longest) =
                (self.session.share(), LONGEST_PAUSE.min(FIRST_PAUSE * (1 + u32::from(self.pauses))));
            ready!(
                self.pause.get_or_insert_with(|| Box::pin(async move { share.wait(longest).await })).as_mut().poll(cx)
            );
            (self.pause, self.pauses) = (None, self.pauses.saturating_add(1));
        }
    }

    /// Takes what followed an `auth`, once that has its answer.
    fn take_held(&mut self) {
        if let Some(held) = self.frames.take_held() {
            self.slot.tokenless.take_if(|_| self.session.is_signed_in());
            coalesce(|| {
                let mut frames = FrameReader::new(&self.session, &mut self.frames);
                held.iter().for_each(|frame| frames.take(frame));
            });
        }
    }

    fn take(&mut self, bytes: &mut [u8]) -> Option<End> {
        self.liveness.heard();
        let (session, mut end, mut is_same_message) = (&self.session, None, true);
        let limit = Cell::new(if session.is_signed_in() { limits::FRAME_BYTES } else { limits::TOKENLESS_FRAME_BYTES });
        let decoded = coalesce(|| {
            let mut frames = FrameReader::new(session, &mut self.frames);
            self.decoder.feed(bytes, &limit, |incoming| {
                is_same_message &= matches!(incoming, Incoming::Ping(_) | Incoming::Pong(_));
                let refuse = |error| session.send_error(None, None, error);
                match incoming {
                    _ if end.is_some() => {}
                    Incoming::Text(text) => frames.take(text),
                    Incoming::JoinedText(text) => frames.take_alone(text),
                    Incoming::Binary => refuse(Code::InvalidJson.because("not JSON: the frame is not UTF-8")),
                    Incoming::TooLarge => {
                        refuse(Code::TooLarge.because(format!("a frame is at most {} bytes here", limit.get())))
                    }
                    Incoming::Ping(payload) => session.outbox.pong(payload),
                    Incoming::Pong(payload) => session.outbox.ponged(payload),
                    Incoming::Close(code) => end = Some(End::Closed(code)),
                }
                if frames.state.awaits_auth() {
                    limit.set(limits::FRAME_BYTES);
                }
            })
        });
        self.flow.update(session, self.decoder.partial(), is_same_message);
        end.or(decoded.err().map(End::Refused))
    }

    async fn finish(mut self, end: End) {
        while self.frames.awaits_auth() {
            sleep(FIRST_PAUSE).await;
            self.take_held();
        }
        (self.decoder, self.flow) = Default::default();
        let session = self.session.clone();
        session.services().monitor.detach(session.outbox.id());
        match end {
            End::Lost => session.outbox.kill(),
            End::Closed(code) => {
                session.outbox.close(Close { code: code.unwrap_or(Close::NORMAL.code), ..Close::NORMAL })
            }
            End::Refused(close @ (Close::STALLED | Close::REVOKED)) => session.outbox.abandon(close),
            End::Refused(close) => session.outbox.close(close),
        }
        session.outbox.stop_tracking();
        let linger = async move {
            let outbox = self.session.outbox.clone();
            let mut closed = pin!(timeout(LINGER, poll_fn(|cx| self.poll_linger(cx, matches!(end, End::Closed(_))))));
            while timeout(LAST_WRITES, &mut closed).await.is_err() {
                if outbox.is_stuck() {
                    outbox.stop_tracking_unwritten();
                }
            }
            outbox.kill();
        };
        tokio::join!(leave(&session, end), linger);
        session.api.sockets.remove(&session);
    }

    /// Writes the close frame, and waits for the client to hang up. Closing with input unread would reset the
    /// connection, and the client might never see the code.
    fn poll_linger(&mut self, cx: &mut Context<'_>, client_closed: bool) -> Poll<()> {
        let outbox = &self.session.outbox;
        outbox.drive(cx);
        outbox.stop_tracking();
        if outbox.is_dead() || (outbox.hang_up_if_flushed() && client_closed) {
            return Poll::Ready(());
        }
        BUFFER.with_borrow_mut(|buffer| {
            while let Ok(1..) = ready!(self.reader.poll_read(cx, buffer)) {}
            Poll::Ready(())
        })
    }
}

/// Takes the socket's agents offline, once its last commands have had their time.
async fn leave(session: &Session, end: End) {
    if matches!(end, End::Closed(Some(Close::TOO_BIG))) {
        for presence in session.presences() {
            // If this fails, the client closes again, and there is another chance.
            _ = session.services().messaging.mailboxes.drop_oversized(&presence, session.outbox.largest_frame()).await;
        }
    }
    let mut last_commands = pin!(async {
        while !session.queues.is_idle() {
            sleep(FIRST_PAUSE).await;
        }
    });
    if timeout(LAST_COMMANDS, &mut last_commands).await.is_err() {
        session.withdraw();
        last_commands.await;
    }
    session.withdraw();
}
