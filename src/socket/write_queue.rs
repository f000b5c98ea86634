//! The frames that wait to be written to one socket. Small ones share a buffer, and an empty queue holds no memory.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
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
        let is_new = !matches!(self.chunks.back(), Some(Chunk::Own(last)) if last.len() + own < FULL_BUFFER);
        if is_new {
            let least = if shared.is_some() { 0 } else { FIRST_BUFFER };
            self.chunks.push_back(Chunk::Own(Vec::with_capacity(least.max(LONGEST_HEADER + own))));
        }
        let header = FrameHeader { opcode, ..FrameHeader::default() };
        if let Some(Chunk::Own(buffer)) = self.chunks.back_mut() {
            header.format(payload as u64, buffer).expect("a Vec takes any write");
            pieces.iter().filter(|piece| !piece.is_empty()).for_each(|piece| buffer.extend_from_slice(piece));
        }
        self.shared_bytes += payload - own;
        self.chunks.extend(shared.map(Chunk::Shared));
        self.end += (header.len(payload as u64) + payload) as u64;
        self.largest_frame = self.largest_frame.max(payload);
        is_new
    }

    /// Makes one write.
    pub fn write_to(&mut self, stream: &Writer) -> io::Result<()> {
        let Some(first) = self.chunks.front() else { return Ok(()) };
        let first = IoSlice::new(&first.bytes()[self.first_written..]);
        let count = if self.chunks.len() == 1 {
            stream.write(&[first])?
        } else {
            let rest = self.chunks.iter().take(SLICES_PER_WRITE).skip(1).map(|chunk| IoSlice::new(chunk.bytes()));
            stream.write(&[first].into_iter().chain(rest).collect::<Vec<_>>())?
        };
        self.written += count as u64;
        self.first_written += count;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.bytes().len() <= self.first_written) {
            self.first_written -= chunk.bytes().len();
            self.shared_bytes -= chunk.shared_bytes();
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
