//! The write side of a socket. Any task may queue frames, and none ever blocks on a slow reader.

use std::{
    cell::RefCell,
    collections::VecDeque,
    io::{self, IoSlice},
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Notify, oneshot};
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, OpCode};

use super::{Close, put_header, text_frame, wire::Writer};
use crate::model::{Code, Result, json, limits};

/// Called once: when the frames have been written to the kernel, or with the reason why they were not.
pub type Receipt = Box<dyn FnOnce(Result<()>) + Send>;

const SLICES_PER_WRITE: usize = 256;

thread_local! {
    /// The outboxes to flush when this thread's [`coalesce`] ends.
    static TOUCHED: RefCell<(bool, Vec<Arc<Outbox>>)> = RefCell::default();
}

/// Runs `work`, and then writes what it queued with one call for each socket, on this thread.
/// What is queued outside such a scope is written by the socket's own task.
pub fn coalesce<T>(work: impl FnOnce() -> T) -> T {
    let nested = TOUCHED.with_borrow_mut(|(open, _)| mem::replace(open, true));
    let result = work();
    if !nested {
        // A flush settles receipts, which may touch more outboxes.
        loop {
            let touched = TOUCHED.with_borrow_mut(|(_, touched)| mem::take(touched));
            if touched.is_empty() {
                break;
            }
            touched.iter().for_each(|outbox| outbox.flush());
        }
        TOUCHED.with_borrow_mut(|(open, _)| *open = false);
    }
    result
}

struct Chunk {
    frames: Bytes,
    receipt: Option<Receipt>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Open,
    /// The close frame is queued, and nothing may follow it.
    Closing,
    Dead,
}

#[derive(Default)]
struct Queue {
    /// It goes when the socket dies, so that whoever still has the outbox does not keep the file open.
    stream: Option<Writer>,
    phase: Phase,
    chunks: VecDeque<Chunk>,
    /// How much of the first bucket has been written.
    written: usize,
    bytes: usize,
    /// The newest `state`. It is written when nothing else waits.
    state: Option<Bytes>,
    /// Whether someone is already bound to flush.
    scheduled: bool,
    /// Whether the kernel's buffer was full at the last write.
    blocked: bool,
    progressed: bool,
    pings: u64,
    /// Who waits for the pong to which ping.
    readers: Vec<(u64, oneshot::Sender<()>)>,
}

pub struct Outbox {
    /// Tells this socket from others, on any node.
    pub id: u64,
    queue: Mutex<Queue>,
    /// Whether the socket's own task has work to do here.
    due: AtomicBool,
    task: AtomicWaker,
    death: Notify,
}

impl Outbox {
    pub fn new(stream: Writer) -> Arc<Self> {
        let (queue, (due, task, death)) =
            (Queue { stream: Some(stream), ..Queue::default() }.into(), Default::default());
        Arc::new(Self { id: rand::random(), queue, due, task, death })
    }

    /// Queues a frame that cannot be refused, such as an answer. Whoever causes many checks [`Self::has_room`].
    pub fn send(self: &Arc<Self>, frame: &impl Serialize) {
        self.send_frames(text_frame(&json::encode(frame)));
    }

    pub fn send_frames(self: &Arc<Self>, frames: Bytes) {
        self.push(&mut self.queue.lock(), Chunk { frames, receipt: None });
    }

    /// Queues frames from someone else, unless the reader is too far behind.
    pub fn deliver(self: &Arc<Self>, frames: Vec<u8>, receipt: Receipt) {
        let mut queue = self.queue.lock();
        let refusal = if queue.phase != Phase::Open {
            Code::UnknownAddress.because("the recipient's socket is closing")
        } else if queue.backlog() >= limits::UNREAD_BYTES {
            Code::RecipientBusy.because("the recipient is not reading its messages fast enough")
        } else {
            return self.push(&mut queue, Chunk { frames: frames.into(), receipt: Some(receipt) });
        };
        drop(queue);
        receipt(Err(refusal));
    }

    /// Replaces any `state` that has not been written yet.
    pub fn show(self: &Arc<Self>, state: Bytes) {
        let mut queue = self.queue.lock();
        if queue.phase == Phase::Open {
            queue.state = Some(state);
            self.schedule(&mut queue);
        }
    }

    pub fn ping(self: &Arc<Self>) {
        self.push_ping(&mut self.queue.lock());
    }

    pub fn pong(self: &Arc<Self>, payload: &[u8]) {
        self.send_frames(control(Control::Pong, payload));
    }

    /// Whether the client reads all that is queued so far, which it shows by answering a ping that follows it.
    pub fn read_by_client(self: &Arc<Self>) -> impl Future<Output = bool> + use<> {
        let (tell, told) = oneshot::channel();
        let mut queue = self.queue.lock();
        if queue.phase == Phase::Open {
            let ping = self.push_ping(&mut queue);
            queue.readers.push((ping, tell));
        }
        async { told.await.is_ok() }
    }

    pub fn ponged(&self, payload: &[u8]) {
        if let Ok(ping) = payload.try_into().map(u64::from_be_bytes) {
            let mut queue = self.queue.lock();
            queue.readers.extract_if(.., |(awaited, _)| *awaited <= ping).for_each(|(_, tell)| _ = tell.send(()));
        }
    }

    /// Queues the close frame behind whatever waits.
    pub fn close(self: &Arc<Self>, close: Close) {
        let frames = control(Control::Close, &[&close.code.to_be_bytes(), close.reason.as_bytes()].concat());
        let mut queue = self.queue.lock();
        self.push(&mut queue, Chunk { frames, receipt: None });
        queue.state = None;
        if queue.phase == Phase::Open {
            queue.phase = Phase::Closing;
        }
        drop(queue);
        self.wake();
    }

    /// Fails what has not begun to be written, and closes.
    pub fn abandon(self: &Arc<Self>, close: Close) {
        let mut queue = self.queue.lock();
        let mut committed = queue.written + queue.stream.as_ref().map_or(0, Writer::committed);
        let is_begun = |chunk: &&Chunk| {
            let left = committed.saturating_sub(chunk.frames.len());
            mem::replace(&mut committed, left) > 0
        };
        let begun = queue.chunks.iter().take_while(is_begun).count();
        let dropped = queue.chunks.split_off(begun);
        queue.bytes -= dropped.iter().map(|chunk| chunk.frames.len()).sum::<usize>();
        drop(queue);
        self.close(close);
        fail(dropped, Code::RecipientBusy, "the recipient stopped reading, and its socket was closed");
    }

    /// Fails all that waits. Nothing is written after this.
    pub fn kill(&self) {
        let dead = mem::replace(&mut *self.queue.lock(), Queue { phase: Phase::Dead, ..Queue::default() });
        fail(dead.chunks, Code::DeliveryUnknown, "the recipient's socket closed before delivery was confirmed");
        self.death.notify_waiters();
        self.wake();
    }

    pub async fn died(&self) {
        let death = self.death.notified();
        if !self.is_dead() {
            death.await;
        }
    }

    /// Once the close frame has been written, tells the client that nothing follows. Returns whether it has.
    pub fn hang_up_if_flushed(&self) -> bool {
        let mut queue = self.queue.lock();
        if queue.bytes == 0 {
            queue.stream = None;
        }
        queue.bytes == 0
    }

    pub fn is_open(&self) -> bool {
        self.queue.lock().phase == Phase::Open
    }

    pub fn is_dead(&self) -> bool {
        self.queue.lock().phase == Phase::Dead
    }

    /// The memory of what waits to be written.
    pub fn backlog(&self) -> usize {
        self.queue.lock().backlog()
    }

    /// Whether there is room for frames that can as well wait in the store.
    pub fn has_room(&self) -> bool {
        self.backlog() < limits::UNREAD_BYTES / 2
    }

    /// Whether the reader has taken nothing since the last call, although there was more to write.
    pub fn is_stuck(&self) -> bool {
        let mut queue = self.queue.lock();
        !mem::take(&mut queue.progressed) && queue.blocked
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
            if self.queue.lock().is_still_blocked(cx) {
                self.due.store(true, Ordering::Release);
                return true;
            }
            if coalesce(|| self.write()) == Poll::Ready(()) {
                return true;
            }
        }
    }

    fn push_ping(self: &Arc<Self>, queue: &mut Queue) -> u64 {
        queue.pings += 1;
        let frames = control(Control::Ping, &queue.pings.to_be_bytes());
        self.push(queue, Chunk { frames, receipt: None });
        queue.pings
    }

    fn push(self: &Arc<Self>, queue: &mut Queue, chunk: Chunk) {
        if queue.phase == Phase::Open {
            queue.bytes += chunk.frames.len();
            queue.chunks.push_back(chunk);
            self.schedule(queue);
        }
    }

    fn schedule(self: &Arc<Self>, queue: &mut Queue) {
        if !mem::replace(&mut queue.scheduled, true) {
            TOUCHED.with_borrow_mut(|(open, touched)| if *open { touched.push(self.clone()) } else { self.wake() });
        }
    }

    fn flush(&self) {
        if self.write().is_pending() {
            self.wake();
        }
    }

    /// Writes until nothing is left, or the kernel's buffer is full.
    fn write(&self) -> Poll<()> {
        let mut receipts = Vec::new();
        let outcome = self.queue.lock().write(&mut receipts);
        receipts.into_iter().for_each(|receipt| receipt(Ok(())));
        match outcome {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Poll::Pending,
            Err(_) => self.kill(),
            Ok(()) => {}
        }
        Poll::Ready(())
    }
}

impl Queue {
    fn backlog(&self) -> usize {
        const CHUNK_OVERHEAD: usize = 128;
        self.bytes + self.chunks.len() * CHUNK_OVERHEAD
    }

    fn is_still_blocked(&self, cx: &mut Context<'_>) -> bool {
        self.blocked && self.stream.as_ref().is_some_and(|stream| stream.poll_ready(cx).is_pending())
    }

    fn write(&mut self, receipts: &mut Vec<Receipt>) -> io::Result<()> {
        while let Some(stream) = &self.stream {
            let Some(first) = self.chunks.front() else {
                let Some(frames) = self.state.take() else { break };
                self.bytes += frames.len();
                self.chunks.push_back(Chunk { frames, receipt: None });
                continue;
            };
            let first = &first.frames[self.written..];
            let outcome = if self.chunks.len() == 1 {
                stream.write(&[IoSlice::new(first)])
            } else {
                let rest = self.chunks.iter().take(SLICES_PER_WRITE).skip(1).map(|chunk| &chunk.frames[..]);
                stream.write(&[first].into_iter().chain(rest).map(IoSlice::new).collect::<Vec<_>>())
            };
            self.blocked = outcome.is_err();
            self.written += outcome?;
            self.progressed = true;
            while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.frames.len() <= self.written) {
                self.written -= chunk.frames.len();
                self.bytes -= chunk.frames.len();
                receipts.extend(chunk.receipt);
            }
        }
        self.scheduled = false;
        self.chunks.shrink_to(1);
        Ok(())
    }
}

fn control(kind: Control, payload: &[u8]) -> Bytes {
    let mut frame = Vec::new();
    put_header(&mut frame, OpCode::Control(kind), payload.len());
    frame.extend_from_slice(payload);
    frame.into()
}

fn fail(chunks: VecDeque<Chunk>, code: Code, message: &str) {
    chunks.into_iter().filter_map(|chunk| chunk.receipt).for_each(|receipt| receipt(Err(code.because(message))));
}
