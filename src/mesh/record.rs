//! What the stream between two nodes carries: calls and their answers.

use bytes::{Buf, BufMut, Bytes, BytesMut};

const HEAD_BYTES: usize = 13;

/// What a record is about. The numbers are part of the bus format, so none is ever reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Method {
    Answer = 0,
    Refusal = 1,
    Goodbye = 2,
    /// A live message.
    Deliver = 3,
    /// What became of live messages.
    Outcomes = 4,
    Directory = 5,
    Mail = 6,
    Task = 7,
    Dispatcher = 8,
    Advice = 9,
    Journal = 10,
    Owed = 11,
    Services = 12,
    Skills = 13,
    RefreshFailures = 14,
    Usage = 15,
    NodeStats = 16,
    Subscriptions = 17,
    /// Only asks for an answer, which shows that all before it has been handled.
    Barrier = 18,
    Dropped = 19,
    /// The latest chunks of a task's stream.
    Chunks = 20,
    CloseStream = 21,
}

pub const METHODS: usize = 22;

#[derive(Debug, PartialEq)]
pub struct Record {
    /// A [`Method`], or a number from a later version.
    pub method: u8,
    /// Pairs an answer with its call. 0 asks for none.
    pub ticket: u64,
    pub body: Bytes,
}

pub fn head(method: Method, ticket: u64, body_length: usize) -> [u8; HEAD_BYTES] {
    let mut head = [0; HEAD_BYTES];
    let mut out = &mut head[..];
    out.put_u32(body_length as u32);
    out.put_u8(method as u8);
    out.put_u64(ticket);
    head
}

/// Cuts the stream into records. Only one that spans batches is copied.
#[derive(Default)]
pub struct Reader {
    partial: BytesMut,
}

impl Reader {
    pub fn next(&mut self, input: &mut Bytes) -> Option<Record> {
        let length = |bytes: &[u8]| bytes.first_chunk().map(|size| HEAD_BYTES + u32::from_be_bytes(*size) as usize);
        let mut whole = match length(input) {
            Some(length) if self.partial.is_empty() && length <= input.len() => input.split_to(length),
            _ => loop {
                let missing = length(&self.partial).unwrap_or(HEAD_BYTES) - self.partial.len();
                if missing == 0 {
                    break std::mem::take(&mut self.partial).freeze();
                }
                if input.is_empty() {
                    return None;
                }
                self.partial.reserve(missing);
                self.partial.put(input.take(missing));
            },
        };
        whole.advance(4);
        Some(Record { method: whole.get_u8(), ticket: whole.get_u64(), body: whole })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_whole_wherever_batches_end() {
        let bodies: [&[u8]; 3] = [b"", b"a", &[7; 40]];
        let stream: Vec<u8> =
            bodies.iter().flat_map(|body| [&head(Method::Mail, 5, body.len())[..], body].concat()).collect();
        for size in 1..=stream.len() {
            let (mut reader, mut read) = (Reader::default(), Vec::new());
            for mut batch in stream.chunks(size).map(Bytes::copy_from_slice) {
                read.extend(std::iter::from_fn(|| reader.next(&mut batch)));
            }
            assert_eq!(read, bodies.map(|body| Record { method: Method::Mail as u8, ticket: 5, body: body.into() }));
        }
    }
}
