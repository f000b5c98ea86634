//! The write side of a socket, as a sink. Any task may queue frames, and none ever blocks on a slow reader.
//!
//! What is queued within [`coalesce`] is written when that ends, by the same thread. The rest is written by the
//! socket's own task.

use std::{
    io, mem,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture, task::AtomicWaker};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Notify, oneshot};
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, OpCode};

use super::{
    Close, ping_allowance,
    read_tracker::{ReadTracker, Reading},
    wire::Writer,
    write_queue::{TEXT, WriteQueue},
};
use crate::{
    budget::{Charge, Pool, SMALL_BYTES, Share},
    model::{ack::Ack, frame::Frame, json, limits},
    queue::{Flush, coalesce, defer},
    sink::{Delivery, Failure, Sink},
};

/// The share is charged in steps of this, so a socket that keeps up never touches it.
const CHARGE_STEP: usize = 4 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    Open,
    /// The close frame is queued, and nothing may follow it.
    Closing,
    Dead,
}

struct PongWaiter {
    ping: u64,
    tell: oneshot::Sender<()>,
}

struct State {
    /// It goes when the socket dies, so that whoever still has the outbox does not keep the file open.
    stream: Option<Writer>,
    phase: Phase,
    queue: WriteQueue,
    reads: ReadTracker,
    charge: Charge,
    /// The newest `state`. It is written when nothing else waits.
    screen: Option<Bytes>,
    /// Whether someone is already bound to flush.
    scheduled: bool,
    /// Whether the kernel's buffer was full at the last write.
    blocked: bool,
    progressed: bool,
    /// Whether someone has found no credit.
    starved: bool,
    pong_waiters: Vec<PongWaiter>,
}

pub struct Outbox {
    id: u64,
    max_frame_bytes: Option<usize>,
    this: Weak<Self>,
    state: Mutex<State>,
    /// Whether the socket's own task has work to do here.
    due: AtomicBool,
    task: AtomicWaker,
    changed: Notify,
}

impl Outbox {
    pub fn new(stream: Writer, share: &Arc<Share>, max_frame_bytes: Option<usize>) -> Arc<Self> {
        let state = State {
            stream: Some(stream),
            phase: Phase::Open,
            queue: WriteQueue::default(),
            reads: ReadTracker::default(),
            charge: share.charge(Pool::Unread, 0),
            screen: None,
            scheduled: false,
            blocked: false,
            progressed: false,
            starved: false,
            pong_waiters: Vec::new(),
        };
        let (due, task, changed) = Default::default();
        Arc::new_cyclic(|this| Self {
            id: rand::random(),
            max_frame_bytes,
            this: this.clone(),
            state: state.into(),
            due,
            task,
            changed,
        })
    }

    /// For a socket that has just signed in.
    pub fn charge_to(&self, share: &Arc<Share>) {
        let mut state = self.state.lock();
        state.charge = share.charge(Pool::Unread, state.charge.bytes());
    }

    /// Queues an answer, which cannot be refused.
    pub fn send_json(&self, frame: &impl Serialize) {
        let text = json::encode(frame);
        if text.len() <= SMALL_BYTES {
            return self.push(TEXT, &[text.as_bytes()]);
        }
        let state = &mut *self.state.lock();
        if state.phase == Phase::Open {
            state.queue.push_large(text.into_bytes());
            state.reads.end_range();
            self.schedule(state);
        }
    }

    /// Replaces any `state` that has not been written yet.
    pub fn show(&self, document: Bytes) {
        let mut state = self.state.lock();
        if state.phase == Phase::Open {
            state.screen = Some(document);
            self.schedule(&mut state);
        }
    }

    pub fn ping(&self) {
        let mut state = self.state.lock();
        state.push_ping();
        self.schedule(&mut state);
    }

    pub fn pong(&self, payload: &[u8]) {
        self.push(OpCode::Control(Control::Pong), &[payload]);
    }

    /// The caller is within [`coalesce`].
    pub fn ponged(&self, payload: &[u8]) {
        let state = &mut *self.state.lock();
        if let Some(ping) = payload.try_into().map(u64::from_be_bytes).ok().filter(|ping| *ping < state.queue.written) {
            state.reads.read(ping);
            state.pong_waiters.extract_if(.., |waiter| waiter.ping <= ping).for_each(|it| _ = it.tell.send(()));
            self.settle(state);
        }
    }

    /// Whether there have been live messages since [`Self::check_reading`] last said that all was read.
    pub fn needs_checks(&self) -> bool {
        self.state.lock().reads.is_ticking
    }

    /// Call it once a second, until it says that all has been read.
    pub fn check_reading(&self) -> Reading {
        let state = &mut *self.state.lock();
        if state.reads.is_ping_due() {
            state.push_ping();
            self.schedule(state);
        }
        state.reads.tick(state.queue.written)
    }

    /// Queues the close frame behind whatever waits.
    pub fn close(&self, close: Close) {
        let mut state = self.state.lock();
        if state.phase == Phase::Open {
            let payload = [&close.code.to_be_bytes(), close.reason.as_bytes()];
            state.queue.push(OpCode::Control(Control::Close), &payload, None);
            (state.phase, state.screen) = (Phase::Closing, None);
        }
        drop(state);
        self.changed.notify_waiters();
        self.wake();
    }

    /// Fails what has not begun to be written, and closes.
    pub fn abandon(&self, close: Close) {
        coalesce(|| {
            let state = &mut *self.state.lock();
            if state.phase == Phase::Open {
                state.queue.drop_unbegun(state.stream.as_ref().map_or(0, Writer::committed));
                state.reads.fail_after(state.queue.end, Failure::Stalled);
                self.settle(state);
            }
        });
        self.close(close);
    }

    /// No more pongs will be read, so what has been written and not confirmed stays in doubt.
    pub fn stop_tracking(&self) {
        coalesce(|| self.state.lock().reads.fail_written());
    }

    /// The same for what has yet to be written, although it still may be.
    pub fn stop_tracking_unwritten(&self) {
        coalesce(|| self.state.lock().reads.fail_after(0, Failure::Unread));
    }

    /// Fails all that waits. Nothing is written after this.
    pub fn kill(&self) {
        coalesce(|| {
            let state = &mut *self.state.lock();
            state.reads.fail_after(0, Failure::Unread);
            state.queue.clear();
            state.pong_waiters.clear();
            (state.stream, state.phase, state.screen) = (None, Phase::Dead, None);
            state.charge.resize(0);
        });
        self.changed.notify_waiters();
        self.wake();
    }

    pub async fn died(&self) {
        loop {
            let changed = self.changed.notified();
            if self.is_dead() {
                return;
            }
            changed.await;
        }
    }

    /// Once the close frame has been written, tells the client that nothing follows. Returns whether it has.
    pub fn hang_up_if_flushed(&self) -> bool {
        let mut state = self.state.lock();
        let is_flushed = state.queue.len() == 0;
        state.stream.take_if(|_| is_flushed);
        is_flushed
    }

    pub fn is_dead(&self) -> bool {
        self.state.lock().phase == Phase::Dead
    }

    /// The bytes that wait to be written.
    pub fn backlog(&self) -> usize {
        self.state.lock().queue.len()
    }

    /// The payload of the largest frame that it has ever queued.
    pub fn largest_frame(&self) -> usize {
        self.state.lock().queue.largest_frame
    }

    /// Whether the reader has taken nothing since the last call, although there was more to write.
    pub fn is_stuck(&self) -> bool {
        let mut state = self.state.lock();
        !mem::take(&mut state.progressed) && state.blocked
    }

    /// Wakes the socket's task.
    pub fn wake(&self) {
        self.due.store(true, Ordering::Release);
        self.task.wake();
    }

    /// For the socket's own task: writes what is left to it. Returns whether anything may have changed.
    pub fn drive(&self, cx: &mut Context<'_>) -> bool {
        self.task.register(cx.waker());
        if !self.due.swap(false, Ordering::AcqRel) {
            return false;
        }
        loop {
            if self.state.lock().is_still_blocked(cx) {
                self.due.store(true, Ordering::Release);
                return true;
            }
            if coalesce(|| self.write()) == Poll::Ready(()) {
                return true;
            }
        }
    }

    #[inline]
    fn push(&self, opcode: OpCode, pieces: &[&[u8]]) {
        let state = &mut *self.state.lock();
        if state.phase == Phase::Open {
            if state.queue.push(opcode, pieces, None) {
                state.reads.end_range();
            }
            self.schedule(state);
        }
    }

    #[inline]
    fn schedule(&self, state: &mut State) {
        state.update_charge();
        if !mem::replace(&mut state.scheduled, true) && !self.this.upgrade().is_some_and(|this| defer(this)) {
            self.wake();
        }
    }

    /// Gives back what is no longer held.
    fn settle(&self, state: &mut State) {
        state.update_charge();
        if state.starved && state.credit() > 0 {
            state.starved = false;
            self.changed.notify_waiters();
        }
    }

    /// Writes until nothing is left, or the kernel's buffer is full.
    fn write(&self) -> Poll<()> {
        let mut state = self.state.lock();
        let outcome = state.write();
        self.settle(&mut state);
        drop(state);
        match outcome {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Poll::Pending,
            Err(_) => self.kill(),
            Ok(()) => {}
        }
        Poll::Ready(())
    }
}

impl Flush for Outbox {
    fn flush(&self) {
        if self.write().is_pending() {
            self.wake();
        }
    }
}

impl Sink for Outbox {
    fn id(&self) -> u64 {
        self.id
    }

    fn share(&self) -> Arc<Share> {
        self.state.lock().charge.share().clone()
    }

    fn credit(&self) -> usize {
        let mut state = self.state.lock();
        let credit = state.credit();
        state.starved |= credit == 0;
        credit
    }

    fn max_frame_bytes(&self) -> Option<usize> {
        self.max_frame_bytes
    }

    fn is_drained(&self) -> bool {
        self.backlog() == 0
    }

    fn is_open(&self) -> bool {
        self.state.lock().phase == Phase::Open
    }

    fn changed(&self) -> &Notify {
        &self.changed
    }

    fn send(&self, frame: Frame) {
        self.send_json(&frame);
    }

    fn send_stored(&self, frame: &str) {
        self.push(TEXT, &[frame.as_bytes()]);
    }

    fn acknowledge(&self, id: Option<&str>, command: &'static str) {
        self.push(TEXT, &Ack::pieces(id, command).map(str::as_bytes));
    }

    fn offer(&self, Delivery { frame, shared_content, receipts, range }: Delivery) -> Result<(), Failure> {
        let state = &mut *self.state.lock();
        if state.phase != Phase::Open {
            return Err(Failure::NoAddress);
        }
        let own_bytes = if shared_content.is_some() { 0 } else { frame.content.len() };
        if state.backlog() >= limits::UNREAD_BYTES || !state.fits_share(own_bytes) {
            return Err(Failure::Busy);
        }
        let is_new_buffer = frame.with_pieces(|pieces| {
            state.queue.push(TEXT, &pieces[..pieces.len() - usize::from(shared_content.is_some())], shared_content)
        });
        if state.reads.track(receipts, range, state.queue.end, is_new_buffer) {
            self.wake();
        }
        if state.reads.is_ping_due_in_burst(state.queue.end) {
            state.push_ping();
        }
        self.schedule(state);
        Ok(())
    }

    fn confirm_read(&self) -> BoxFuture<'static, bool> {
        let (tell, told) = oneshot::channel();
        let state = &mut *self.state.lock();
        if state.phase == Phase::Open {
            state.pong_waiters.push(PongWaiter { ping: state.queue.end, tell });
            state.push_ping();
            self.schedule(state);
        }
        told.map(|told| told.is_ok()).boxed()
    }
}

impl State {
    fn backlog(&self) -> usize {
        self.queue.len() + self.reads.bytes()
    }

    /// A socket that keeps up gets small frames even while its user's other sockets have used up their share.
    fn fits_share(&self, bytes: usize) -> bool {
        let (share, keeps_up) = (self.charge.share(), !self.blocked && self.backlog() + bytes <= SMALL_BYTES);
        if keeps_up { share.has_spare_room(Pool::Unread) } else { share.has_room(Pool::Unread, bytes) }
    }

    fn credit(&self) -> usize {
        let own = (limits::UNREAD_BYTES / 2).saturating_sub(self.backlog());
        match self.phase {
            Phase::Open if self.charge.share().has_room(Pool::Unread, 0) => own,
            Phase::Open if self.queue.len() == 0 && self.fits_share(0) => SMALL_BYTES,
            _ => 0,
        }
    }

    fn update_charge(&mut self) {
        self.charge.resize((self.queue.own_bytes() + self.reads.bytes()) / CHARGE_STEP * CHARGE_STEP);
    }

    fn push_ping(&mut self) {
        if self.phase == Phase::Open {
            let position = self.queue.end;
            self.queue.push(OpCode::Control(Control::Ping), &[&position.to_be_bytes()], None);
            self.reads.pinged(position);
        }
    }

    fn is_still_blocked(&self, cx: &mut Context<'_>) -> bool {
        self.blocked && self.stream.as_ref().is_some_and(|stream| stream.poll_ready(cx).is_pending())
    }

    fn write(&mut self) -> io::Result<()> {
        if self.reads.is_ping_due() || (self.reads.has_unpinged() && ping_allowance::take()) {
            self.push_ping();
        }
        while let Some(stream) = &self.stream {
            if self.queue.len() == 0 {
                // With no room, this document waits for the next to replace it.
                let has_room = self.screen.is_some() && self.charge.share().has_spare_room(Pool::Unread);
                let Some(document) = self.screen.take_if(|_| has_room) else { break };
                self.queue.push(TEXT, &[&document], None);
            }
            let outcome = self.queue.write_to(stream);
            self.blocked = outcome.is_err();
            outcome?;
            self.progressed = true;
            self.reads.written(self.queue.written);
        }
        self.scheduled = false;
        Ok(())
    }
}
