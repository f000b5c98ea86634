//! Live messages. The sender's node writes the recipient's JSON, and the recipient's node only puts it in frames.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use crate::{
    access::{Access, Action},
    directory::{Directory, Presence},
    mesh::{self, Mesh, Method, Reply},
    model::{Address, Code, Error, NodeId, Result, excerpt, user::Identity},
    socket::{put_text, text_frame_size},
    telemetry::TraceSpan,
};

/// Messages for one address that all open with the same text, which so crosses the bus only once.
///
/// On the bus it follows a `traceparent`, which may be empty, and is the recipient's key, the sender's address and
/// generation, and then the sender's id, the opening and the rest of each message, each behind its length.
#[derive(Default)]
pub struct Bundle(Vec<u8>);

struct Unpacked<'a, T> {
    key: [u8; 16],
    /// Its address, generation and id, which is empty if no agent sent it.
    sender: (Address, u64, &'a [u8]),
    opening: &'a [u8],
    texts: T,
}

impl Bundle {
    /// A bundle with no messages yet.
    pub fn new(from: Option<&Presence>, to: Address, opening: &str) -> Self {
        let (address, generation, id) =
            from.map_or((to, 0, ""), |from| (from.address, from.profile.generation, from.id().as_str()));
        let mut bundle =
            Self([&to.key[..], &address.key, &address.node.0.to_be_bytes(), &generation.to_be_bytes()].concat());
        bundle.add(&[id]);
        bundle.add(&[opening]);
        bundle
    }

    /// Becomes a copy of `empty`, with room for messages.
    pub fn begin(&mut self, empty: &Self) {
        self.0.clear();
        self.0.reserve(512);
        self.0.put_slice(&empty.0);
    }

    /// Adds a message: what follows the opening, in pieces.
    pub fn add(&mut self, rest: &[&str]) {
        self.0.put_u32(rest.iter().map(|piece| piece.len()).sum::<usize>() as u32);
        rest.iter().filter(|piece| !piece.is_empty()).for_each(|piece| self.0.extend_from_slice(piece.as_bytes()));
    }

    fn unpack(bundle: &[u8]) -> Option<Unpacked<'_, impl Iterator<Item = &[u8]> + Clone>> {
        let (key, rest) = bundle.split_first_chunk()?;
        let (sender_key, mut rest) = rest.split_first_chunk()?;
        let (node, generation) = (NodeId(rest.try_get_u64().ok()?), rest.try_get_u64().ok()?);
        let mut texts = std::iter::from_fn(move || {
            let length = rest.try_get_u32().ok()?;
            rest.split_off(..length as usize)
        });
        let (id, opening) = (texts.next()?, texts.next()?);
        Some(Unpacked { key: *key, sender: (Address { node, key: *sender_key }, generation, id), opening, texts })
    }
}

/// The messages as WebSocket frames, each with `traceparent` as its last field if there is one.
fn frames<'a>(opening: &[u8], texts: impl Iterator<Item = &'a [u8]> + Clone, traceparent: Option<&str>) -> Vec<u8> {
    let end = traceparent.map(|id| format!(r#","traceparent":"{id}"}}"#));
    let around = opening.len() + end.as_ref().map_or(0, String::len);
    let mut frames = Vec::with_capacity(texts.clone().map(|text| text_frame_size(around + text.len())).sum());
    match end {
        None => texts.for_each(|text| put_text(&mut frames, &[opening, text])),
        Some(end) => texts.for_each(|text| {
            put_text(&mut frames, &[opening, text.strip_suffix(b"}").unwrap_or(text), end.as_bytes()])
        }),
    }
    frames
}

pub struct Live {
    mesh: Arc<Mesh>,
    directory: Arc<Directory>,
    access: Arc<Access>,
}

impl Live {
    pub fn new(mesh: Arc<Mesh>, directory: Arc<Directory>, access: Arc<Access>) -> Arc<Self> {
        let live = Arc::new(Self { mesh, directory, access });
        for method in [Method::Deliver, Method::DeliverAndTell] {
            let this = live.clone();
            live.mesh.serve_bytes(method, move |from, bundle, reply| this.pass_on(from, &bundle, reply));
        }
        live
    }

    /// The presence at an address, if `who` may write to it.
    pub fn resolve(&self, who: &Identity, address: &str) -> Result<Arc<Presence>> {
        let parsed = address.parse::<Address>().ok();
        let presence = parsed.and_then(|address| self.directory.at(address));
        match presence.map(|presence| self.access.check(who, Action::Call, &presence.profile).map(|()| presence)) {
            Some(Ok(presence)) => return Ok(presence),
            Some(Err(error)) if error.code == Code::Forbidden => return Err(error),
            _ => {}
        }
        Err(if parsed.is_some_and(|address| !self.directory.knows(address.node)) && !self.mesh.bus_works() {
            Error::unavailable("Redis is unavailable, and the recipient is on another node")
        } else if !address.starts_with("addr_") {
            Code::UnknownAddress
                .because(format!("`{}` is not an address; an agent's id goes in `to`", excerpt(address, 80)))
        } else {
            unknown_address(excerpt(address, 80))
        })
    }

    /// The messages arrive once and in the order of these calls, or `receipt` gets an error. `awaited` says that the
    /// sender waits for the receipt, which then travels at once.
    pub fn send(
        &self,
        to: Address,
        bundle: &Bundle,
        awaited: bool,
        step: Option<Box<TraceSpan>>,
        receipt: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let method = if awaited { Method::DeliverAndTell } else { Method::Deliver };
        let trace = step.as_ref().and_then(|step| step.traceparent()).unwrap_or_default().to_owned();
        let answered = move |answer: Result<Bytes>| {
            receipt(answer.map(drop).inspect_err(|error| step.iter().for_each(|step| step.fail(error))))
        };
        self.mesh.call_bytes(
            to.node,
            method,
            &[&[trace.len() as u8], trace.as_bytes(), &bundle.0],
            Some(Box::new(answered)),
        );
    }

    /// The span of a [`Self::send`], with this parent or else in a new trace. Its messages must have no `traceparent`:
    /// the recipient's node gives them that of its own span.
    pub fn step(&self, to: &Presence, parent: Option<&str>, count: usize) -> Box<TraceSpan> {
        let step = TraceSpan::send(to.id().as_str(), to.address.node != self.mesh.me(), parent);
        step.count("messaging.batch.message_count", count);
        step.into()
    }

    fn pass_on(&self, node: NodeId, body: &[u8], reply: Reply) {
        let (trace, bundle) =
            body.split_first().and_then(|(length, rest)| rest.split_at_checked((*length).into())).unwrap_or_default();
        let traceparent = str::from_utf8(trace).ok().filter(|trace| !trace.is_empty());
        let Some(Unpacked { key, sender: (from, generation, id), opening, texts }) = Bundle::unpack(bundle) else {
            return reply.send(Err(mesh::incompatible_version()));
        };
        // What was held up on a socket that its agent has left must not arrive behind what the agent has sent since.
        if self.directory.is_superseded(from, generation, id) {
            return reply.send(Err(Code::Forbidden.because("`from` has been started again since this was sent")));
        }
        let address = Address { node: self.mesh.me(), key };
        match &self.directory.at(address) {
            Some(presence) if let Some(connection) = &presence.connection => {
                let step = traceparent.map(|parent| {
                    Box::new(TraceSpan::deliver(presence.id().as_str(), node != address.node, Some(parent)))
                });
                let frames = frames(opening, texts, step.as_ref().and_then(|step| step.traceparent()));
                let written = move |written: Result<()>| {
                    reply.send(
                        written.map(|()| &[][..]).inspect_err(|error| step.iter().for_each(|step| step.fail(error))),
                    )
                };
                connection.outbox.deliver(frames, Box::new(written));
                self.directory.show_receiving(presence);
            }
            _ => reply.send(Err(unknown_address(address))),
        }
    }
}

fn unknown_address(address: impl std::fmt::Display) -> Error {
    Code::UnknownAddress
        .because(format!("no agent is at `{address}`; an address dies when its agent stops or starts again"))
}
