//! Turns a client's bytes into messages. It holds memory only while a message is incomplete.

use std::{cell::Cell, io::Cursor, mem};

use tokio_tungstenite::tungstenite::protocol::frame::{
    FrameHeader,
    coding::{CloseCode, Control, Data, OpCode},
};

use super::Close;

const LONGEST_HEADER: usize = 14;
const LONGEST_CONTROL: u64 = 125;

#[derive(Debug, PartialEq, Eq)]
pub enum Incoming<'a, 'b> {
    /// A text message, or a binary one that is UTF-8.
    Text(&'a str),
    /// The same, for one that came in several reads or fragments.
    JoinedText(&'b str),
    /// A binary message that is not.
    Binary,
    /// A message passed the limit. Its bytes are skipped, and the next message is read as usual.
    TooLarge,
    Ping(&'b [u8]),
    Pong(&'b [u8]),
    Close(Option<u16>),
}

#[derive(Default)]
pub struct Decoder {
    /// The start of a header that a read cut short.
    header: Vec<u8>,
    frame: Option<OpenFrame>,
    message: Option<OpenMessage>,
    control: Vec<u8>,
}

struct OpenFrame {
    opcode: OpCode,
    is_final: bool,
    /// Rotated to fit the next byte.
    mask: [u8; 4],
    remaining: u64,
}

struct OpenMessage {
    is_text: bool,
    /// `None` while an oversized message is skipped.
    bytes: Option<Vec<u8>>,
}

/// A message of which only a part has come.
#[derive(Debug, Clone, Copy)]
pub struct Partial {
    pub held: usize,
    /// How many more bytes are sure to be of this message.
    pub missing: usize,
    /// Whether further fragments follow those.
    pub is_fragmented: bool,
}

impl Decoder {
    pub fn partial(&self) -> Option<Partial> {
        let held = self.message.as_ref()?.bytes.as_ref()?.len();
        let frame = self.frame.as_ref().filter(|frame| matches!(frame.opcode, OpCode::Data(_)));
        let missing = frame.map_or(0, |frame| frame.remaining as usize);
        Some(Partial { held, missing, is_fragmented: frame.is_none_or(|frame| !frame.is_final) })
    }

    /// Consumes all of `input`, which it unmasks in place. After an error the socket must be closed.
    /// `on` may change the `limit` for the messages that follow.
    pub fn feed<'a>(
        &mut self,
        mut input: &'a mut [u8],
        limit: &Cell<usize>,
        mut on: impl FnMut(Incoming<'a, '_>),
    ) -> Result<(), Close> {
        while !input.is_empty() {
            let mut frame = match self.frame.take() {
                Some(frame) => frame,
                None => match self.read_header(&mut input)? {
                    Some((header, length)) => self.open(&header, length, limit.get(), &mut on)?,
                    None => break,
                },
            };
            let (payload, rest) = input.split_at_mut(frame.remaining.min(input.len() as u64) as usize);
            input = rest;
            unmask(payload, frame.mask);
            frame.mask.rotate_left(payload.len() % 4);
            frame.remaining -= payload.len() as u64;
            match frame.opcode {
                OpCode::Control(kind) => self.take_control(kind, payload, frame.remaining == 0, &mut on)?,
                OpCode::Data(_) => self.take_data(payload, frame.remaining == 0 && frame.is_final, &mut on)?,
            }
            self.frame = (frame.remaining > 0).then_some(frame);
        }
        Ok(())
    }

    fn read_header(&mut self, input: &mut &mut [u8]) -> Result<Option<(FrameHeader, u64)>, Close> {
        let held = self.header.len();
        if held > 0 {
            self.header.extend_from_slice(&input[..input.len().min(LONGEST_HEADER)]);
        }
        let mut cursor = Cursor::new(if held > 0 { &self.header[..] } else { &input[..] });
        let parsed = FrameHeader::parse(&mut cursor).map_err(|_| Close::PROTOCOL)?;
        if parsed.is_some() {
            let used = cursor.position() as usize - held;
            *input = &mut mem::take(input)[used..];
            self.header.clear();
        } else if held == 0 {
            self.header.extend_from_slice(input);
        }
        Ok(parsed)
    }

    fn open<'a>(
        &mut self,
        header: &FrameHeader,
        length: u64,
        limit: usize,
        on: &mut impl FnMut(Incoming<'a, '_>),
    ) -> Result<OpenFrame, Close> {
        let reserved = header.rsv1 || header.rsv2 || header.rsv3 || length > i64::MAX as u64;
        let mask = header.mask.filter(|_| !reserved).ok_or(Close::PROTOCOL)?;
        match (header.opcode, &self.message) {
            (OpCode::Control(_), _) if header.is_final && length <= LONGEST_CONTROL => {}
            (OpCode::Data(Data::Continue), Some(_)) => {}
            (OpCode::Data(kind @ (Data::Text | Data::Binary)), None) => {
                self.message = Some(OpenMessage { is_text: kind == Data::Text, bytes: Some(Vec::new()) });
            }
            _ => return Err(Close::PROTOCOL),
        }
        if let (OpCode::Data(_), Some(message)) = (header.opcode, &mut self.message)
            && message.bytes.take_if(|bytes| bytes.len() as u64 + length > limit as u64).is_some()
        {
            on(Incoming::TooLarge);
        }
        Ok(OpenFrame { opcode: header.opcode, is_final: header.is_final, mask, remaining: length })
    }

    fn take_data<'a>(
        &mut self,
        payload: &'a [u8],
        last: bool,
        on: &mut impl FnMut(Incoming<'a, '_>),
    ) -> Result<(), Close> {
        if let Some(OpenMessage { is_text, bytes: Some(bytes) }) = &mut self.message {
            let alone = last && bytes.is_empty();
            if !alone {
                bytes.extend_from_slice(payload);
            }
            if last {
                let text = match alone {
                    true => simdutf8::basic::from_utf8(payload).map(Incoming::Text),
                    false => simdutf8::basic::from_utf8(bytes).map(Incoming::JoinedText),
                };
                match text {
                    Ok(text) => on(text),
                    Err(_) if *is_text => return Err(Close::NOT_UTF8),
                    Err(_) => on(Incoming::Binary),
                }
            }
        }
        if last {
            self.message = None;
        }
        Ok(())
    }

    fn take_control<'a>(
        &mut self,
        kind: Control,
        payload: &[u8],
        last: bool,
        on: &mut impl FnMut(Incoming<'a, '_>),
    ) -> Result<(), Close> {
        self.control.extend_from_slice(payload);
        if !last {
            return Ok(());
        }
        let payload = mem::take(&mut self.control);
        on(match (kind, &payload[..]) {
            (Control::Ping, _) => Incoming::Ping(&payload),
            (Control::Pong, _) => Incoming::Pong(&payload),
            (Control::Close, []) => Incoming::Close(None),
            (Control::Close, [high, low, reason @ ..]) => {
                let code = u16::from_be_bytes([*high, *low]);
                if !CloseCode::from(code).is_allowed() {
                    return Err(Close::PROTOCOL);
                }
                str::from_utf8(reason).map_err(|_| Close::NOT_UTF8)?;
                Incoming::Close(Some(code))
            }
            _ => return Err(Close::PROTOCOL),
        });
        Ok(())
    }
}

fn unmask(payload: &mut [u8], mask: [u8; 4]) {
    let (words, rest) = payload.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    for (byte, mask) in rest.iter_mut().zip(mask) {
        *byte ^= mask;
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use tokio_tungstenite::tungstenite::protocol::frame::Frame;

    use super::*;

    const TEXT: u8 = 1;
    const PING: u8 = 9;

    fn frame(opcode: u8, is_final: bool, payload: &[u8]) -> Vec<u8> {
        let header =
            FrameHeader { opcode: opcode.into(), is_final, mask: Some([1, 22, 133, 244]), ..Default::default() };
        let mut bytes = Vec::new();
        Frame::from_payload(header, payload.to_vec().into()).format(&mut bytes).unwrap();
        bytes
    }

    fn decode(mut bytes: Vec<u8>, mut read_size: impl FnMut() -> usize) -> Result<Vec<String>, Close> {
        let (mut decoder, mut seen, mut rest) = (Decoder::default(), Vec::new(), &mut bytes[..]);
        while !rest.is_empty() {
            let read;
            (read, rest) = rest.split_at_mut(read_size().min(rest.len()));
            decoder.feed(read, &Cell::new(100_000), |incoming| {
                seen.push(format!("{incoming:?}").replacen("JoinedText(", "Text(", 1))
            })?;
        }
        Ok(seen)
    }

    #[test]
    fn messages_survive_any_split_into_fragments_and_reads() {
        for seed in 0..200 {
            let mut rng = StdRng::seed_from_u64(seed);
            let (mut bytes, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..5 {
                let text = "ñ€a".repeat([0, 1, 21, 22, 300, 11_000][rng.random_range(0..6)]);
                let (mut rest, mut opcode) = (text.as_bytes(), TEXT);
                while rng.random_bool(0.5) {
                    let fragment = rest.split_off(..rng.random_range(0..=rest.len())).unwrap();
                    bytes.extend(frame(mem::take(&mut opcode), false, fragment));
                    bytes.extend(frame(PING, true, b"between"));
                    expected.push(format!("{:?}", Incoming::Ping(b"between")));
                }
                bytes.extend(frame(opcode, true, rest));
                expected.push(format!("{:?}", Incoming::Text(&text)));
            }
            let longest = [3, 20, 5000][seed as usize % 3];
            assert_eq!(decode(bytes, || rng.random_range(1..longest)), Ok(expected), "seed {seed}");
        }
    }

    #[test]
    fn an_oversized_message_is_skipped_and_the_next_is_read() {
        let half = [b'a'; 60_000];
        let bytes =
            [frame(TEXT, false, &half), frame(0, false, &half), frame(0, true, &half), frame(TEXT, true, b"ok")];
        assert_eq!(decode(bytes.concat(), || 999).unwrap(), ["TooLarge", "Text(\"ok\")"]);
    }

    #[test]
    fn what_the_rfc_forbids_closes_the_socket() {
        let cases = [
            ("no mask", vec![0x81, 1, b'a'], Close::PROTOCOL),
            ("a reserved bit", vec![0xc1, 0x80, 0, 0, 0, 0], Close::PROTOCOL),
            ("a reserved opcode", vec![0x83, 0x80, 0, 0, 0, 0], Close::PROTOCOL),
            ("a stray continuation", frame(0, true, b"a"), Close::PROTOCOL),
            ("a message in a message", [frame(TEXT, false, b"a"), frame(TEXT, true, b"b")].concat(), Close::PROTOCOL),
            ("a fragmented ping", frame(PING, false, b""), Close::PROTOCOL),
            ("a long ping", frame(PING, true, &[0; 126]), Close::PROTOCOL),
            ("half a close code", frame(8, true, &[3]), Close::PROTOCOL),
            ("a reserved close code", frame(8, true, &1005_u16.to_be_bytes()), Close::PROTOCOL),
            ("a close reason that is not UTF-8", frame(8, true, &[3, 232, 0xff]), Close::NOT_UTF8),
            ("text that is not UTF-8", frame(TEXT, true, &[0xed, 0xa0, 0x80]), Close::NOT_UTF8),
        ];
        for (name, bytes, close) in cases {
            assert_eq!(decode(bytes, || 64), Err(close), "{name}");
        }
    }
}
