//! The frames that wait to be written to one socket. Small ones share a buffer, and an empty queue holds no memory.

use std::{
    cell::RefCell,
    collections::VecDeque,
    io::{self, IoSlice},
    mem,
};

use bytes::Bytes;
use tokio_tungstenite::tungstenite::protocol::frame::{
    FrameHeader,
    coding::{Data, OpCode},
};

use super::wire::Writer;

pub const TEXT: OpCode = OpCode::Data(Data::Text);
const SLICES_PER_WRITE: usize = 64;
const LONGEST_HEADER: usize = 10;
/// A buffer starts with room for a few frames, and takes no more once it has this many bytes.
const FIRST_BUFFER: usize = 1 << 10;
const FULL_BUFFER: usize = 32 << 10;

/// What a thread keeps of written buffers. The next frames find them in the cache, and of the right size.
const SPARE_BYTES: usize = 2 << 20;

#[derive(Default)]
struct Spares {
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

thread_local! {
    static SPARES: RefCell<Spares> = RefCell::default();
}

impl Spares {
    fn take(&mut self) -> Vec<u8> {
        let buffer = self.buffers.pop().inspect(|buffer| self.bytes -= buffer.capacity());
        buffer.unwrap_or_else(|| Vec::with_capacity(FIRST_BUFFER))
    }

    fn keep(&mut self, mut buffer: Vec<u8>) {
        if (FIRST_BUFFER..=2 * FULL_BUFFER).contains(&buffer.capacity()) && self.bytes < SPARE_BYTES {
            buffer.clear();
            self.bytes += buffer.capacity();
            self.buffers.push(buffer);
        }
    }
}

enum Chunk {
    /// It begins with a frame.
    Own(Vec<u8>),
    /// The end of a frame, which other sockets get too.
    Shared(Bytes),
}

impl Chunk {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }

    fn shared_bytes(&self) -> usize {
        if let Self::Shared(bytes) = self { bytes.len() } else { 0 }
    }
}

/// Positions count the bytes of the whole stream.
#[derive(Default)]
pub struct WriteQueue {
    chunks: VecDeque<Chunk>,
    /// Behind the chunks, the buffer that takes further frames. Most often it is all that waits.
    open: Vec<u8>,
    /// How much of the first chunk has been written.
    first_written: usize,
    shared_bytes: usize,
    pub written: u64,
    pub end: u64,
    pub largest_frame: usize,
}

impl WriteQueue {
    pub fn len(&self) -> usize {
        (self.end - self.written) as usize
    }

    /// The bytes that this queue alone keeps.
    pub fn own_bytes(&self) -> usize {
        self.len() + self.first_written - self.shared_bytes
    }

    /// Queues a frame whose payload is `pieces` and then `shared`. Returns whether it has begun a new buffer.
    #[inline]
    pub fn push(&mut self, opcode: OpCode, pieces: &[&[u8]], shared: Option<Bytes>) -> bool {
        let own: usize = pieces.iter().map(|piece| piece.len()).sum();
        let payload = own + shared.as_ref().map_or(0, Bytes::len);
        if self.open.len() + own >= FULL_BUFFER {
            self.seal();
        }
        let is_new = self.open.is_empty();
        if is_new {
            let is_usual = shared.is_none() && own < FULL_BUFFER;
            self.open = if is_usual { SPARES.with_borrow_mut(Spares::take) } else { Vec::new() };
        }
        let header = FrameHeader { opcode, ..FrameHeader::default() };
        self.open.reserve(LONGEST_HEADER + own);
        header.format(payload as u64, &mut self.open).expect("a Vec takes any write");
        pieces.iter().for_each(|piece| self.open.extend_from_slice(piece));
        if let Some(shared) = shared {
            self.seal();
            self.shared_bytes += shared.len();
            self.chunks.push_back(Chunk::Shared(shared));
        }
        self.end += (header.len(payload as u64) + payload) as u64;
        self.largest_frame = self.largest_frame.max(payload);
        is_new
    }

    /// Queues a large text frame in the payload's own buffer.
    pub fn push_large(&mut self, mut payload: Vec<u8>) {
        self.seal();
        let mut header = Vec::new();
        FrameHeader { opcode: TEXT, ..FrameHeader::default() }
            .format(payload.len() as u64, &mut header)
            .expect("a Vec takes any write");
        self.largest_frame = self.largest_frame.max(payload.len());
        payload.reserve_exact(header.len());
        payload.splice(..0, header);
        self.end += payload.len() as u64;
        self.chunks.push_back(Chunk::Own(payload));
    }

    fn seal(&mut self) {
        if !self.open.is_empty() {
            self.chunks.push_back(Chunk::Own(mem::take(&mut self.open)));
        }
    }

    /// Makes one write.
    pub fn write_to(&mut self, stream: &Writer) -> io::Result<()> {
        let written = if self.chunks.is_empty() {
            stream.write(&[IoSlice::new(&self.open[self.first_written..])])
        } else {
            let buffers = self.chunks.iter().map(Chunk::bytes).chain([&self.open[..]]).take(SLICES_PER_WRITE);
            let mut slices: Vec<_> = buffers.map(IoSlice::new).collect();
            slices[0].advance(self.first_written);
            stream.write(&slices)
        };
        // A slow reader is charged for its bytes, and so must not keep a large buffer for a few.
        let count = written.inspect_err(|_| self.open.shrink_to(2 * self.open.len()))?;
        self.written += count as u64;
        self.first_written += count;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.bytes().len() <= self.first_written) {
            self.first_written -= chunk.bytes().len();
            self.shared_bytes -= chunk.shared_bytes();
            if let Chunk::Own(buffer) = chunk {
                SPARES.with_borrow_mut(|spares| spares.keep(buffer));
            }
        }
        if self.len() == 0 {
            self.first_written = 0;
            SPARES.with_borrow_mut(|spares| spares.keep(mem::take(&mut self.open)));
        }
        if self.chunks.is_empty() {
            self.chunks = VecDeque::new();
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        *self = Self { written: self.written, end: self.written, largest_frame: self.largest_frame, ..Self::default() };
    }

    /// Drops the buffers that have not been begun. `committed` bytes past those written can no longer be taken back.
    pub fn drop_unbegun(&mut self, committed: usize) {
        self.seal();
        let begun = self.written + committed as u64;
        let (mut start, mut kept) = (self.written - self.first_written as u64, 0);
        while let Some(chunk) = self.chunks.get(kept).filter(|chunk| start < begun || chunk.shared_bytes() > 0) {
            start += chunk.bytes().len() as u64;
            kept += 1;
        }
        self.shared_bytes -= self.chunks.drain(kept..).map(|chunk| chunk.shared_bytes()).sum::<usize>();
        self.end = start;
    }
}
