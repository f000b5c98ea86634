//! Live messages. The sender's node writes the recipient's frames, and the recipient's node only passes them on.

use std::sync::Arc;

use bytes::Bytes;

use crate::{
    access::{Access, Action},
    directory::{Directory, Presence},
    mesh::{Mesh, Reply, Topic},
    model::{Address, Code, Error, Result, excerpt, user::Identity},
    socket::Receipt,
};

pub struct Live {
    mesh: Arc<Mesh>,
    directory: Arc<Directory>,
    access: Arc<Access>,
}

impl Live {
    pub fn new(mesh: Arc<Mesh>, directory: Arc<Directory>, access: Arc<Access>) -> Arc<Self> {
        let live = Arc::new(Self { mesh, directory, access });
        for topic in [Topic::Deliver, Topic::DeliverAndTell] {
            let this = live.clone();
            live.mesh.serve_bytes(topic, move |_, body, reply| this.pass_on(body, reply));
        }
        live
    }

    /// The presence at an address, if `who` may write to it.
    pub fn resolve(&self, who: &Identity, address: &str) -> Result<Arc<Presence>> {
        let parsed = address.parse::<Address>().ok();
        let presence = parsed.and_then(|address| self.directory.at(address));
        presence.filter(|presence| self.access.allows(Some(who), Action::Call, &presence.profile)).ok_or_else(|| {
            if parsed.is_some_and(|address| !self.directory.knows(address.node)) && !self.mesh.bus_works() {
                return Error::unavailable("Redis is unavailable, and the recipient is on another node");
            }
            unknown_address(excerpt(address, 80))
        })
    }

    /// Sends whole WebSocket frames. They arrive once and in the order of the calls, or `receipt` gets an error.
    /// `awaited` says that the sender waits for the receipt, which then travels at once.
    pub fn send(&self, to: Address, frames: &[u8], awaited: bool, receipt: impl FnOnce(Result<()>) + Send + 'static) {
        let topic = if awaited { Topic::DeliverAndTell } else { Topic::Deliver };
        self.mesh.call_bytes(to.node, topic, &[&to.key, frames], Some(Box::new(|answer| receipt(answer.map(drop)))));
    }

    fn pass_on(&self, body: Bytes, reply: Reply) {
        let address = Address { node: self.mesh.me(), key: body.first_chunk().copied().unwrap_or_default() };
        match &self.directory.at(address) {
            Some(presence) if let Some(seat) = &presence.seat => {
                let receipt: Receipt = Box::new(|written| reply.send(written.map(|()| &[][..])));
                seat.outbox.deliver(body.slice(address.key.len()..), receipt);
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
