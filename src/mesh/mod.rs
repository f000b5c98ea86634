//! Calls between nodes, in order and confirmed, over the cluster's at-most-once bus.
//!
//! A call is handled once, or its caller gets an error. Calls from one node to another are handled in the order
//! in which they were made, whatever their methods.

mod link;
mod maintenance;
mod peer;
mod record;

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use peer::Peer;
pub use peer::{Answered, Urgency};
pub use peer::{in_doubt, unreachable};
pub use record::Method;
use record::{Reader, Record};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use crate::{
    background,
    budget::{Pool, Share},
    cluster::Cluster,
    model::{Error, NodeId, Result, json},
    queue::{Listeners, coalesce},
};

/// What all peers together may have unconfirmed towards one node. Redis drops a subscriber whose buffer stays
/// over 8 MB.
const SHARED_WINDOW: usize = 6 << 20;

/// What it takes to await an answer.
const BARRIER_BYTES: usize = 128;

/// How long a change waits for the other nodes to hear of it.
pub const CLUSTER_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub enum PeerEvent {
    Up(NodeId),
    /// It died, left or was cut off. Calls to it and from it may have been lost.
    Down(NodeId),
}

type Handler = Box<dyn Fn(NodeId, Bytes, Reply) + Send + Sync>;

pub struct Mesh {
    me: NodeId,
    cluster: Arc<dyn Cluster>,
    /// How long calls wait for a bus that does not work.
    bus_timeout: Duration,
    peers: RwLock<HashMap<NodeId, Arc<Peer>>>,
    handlers: [OnceLock<Handler>; record::METHODS],
    leaving: AtomicBool,
    has_met_other_format: AtomicBool,
    /// The last tick, and the last one that came late.
    ticks: Mutex<(Instant, Option<Instant>)>,
    pub events: Listeners<PeerEvent>,
}

/// The way back to a caller.
pub struct Reply(Route);

enum Route {
    Nowhere,
    Local(Answered),
    Remote { peer: Arc<Peer>, epoch: u64, ticket: u64 },
}

impl Reply {
    pub fn send(self, result: Result<&[u8]>) {
        match self.0 {
            Route::Nowhere => {}
            Route::Local(answered) => answered(result.map(Bytes::copy_from_slice)),
            Route::Remote { peer, epoch, ticket } => peer.answer(epoch, ticket, result),
        }
    }

    pub fn json(self, result: Result<impl Serialize>) {
        match result {
            Ok(value) => self.send(Ok(json::encode(&value).as_bytes())),
            Err(error) => self.send(Err(error)),
        }
    }

    /// Answers when `work` is done.
    pub fn later<T: Serialize>(self, work: impl Future<Output = Result<T>> + Send + 'static) {
        if !matches!(self.0, Route::Nowhere) {
            tokio::spawn(async { self.json(work.await) });
        }
    }
}

impl Mesh {
    pub fn new(me: NodeId, cluster: Arc<dyn Cluster>, bus_timeout: Duration) -> Arc<Self> {
        let (peers, handlers, leaving, events) = Default::default();
        Arc::new(Self {
            me,
            cluster,
            bus_timeout,
            ticks: Mutex::new((Instant::now(), None)),
            peers,
            handlers,
            leaving,
            has_met_other_format: false.into(),
            events,
        })
    }

    pub fn me(&self) -> NodeId {
        self.me
    }

    pub fn bus_works(&self) -> bool {
        self.cluster.is_connected()
    }

    pub async fn round_trip(&self) -> bool {
        self.cluster.round_trip().await
    }

    /// The other nodes that we are in contact with.
    pub fn peers(&self) -> Vec<NodeId> {
        self.peers.read().values().filter(|peer| peer.state.lock().link.is_up()).map(|peer| peer.id).collect()
    }

    /// The bytes that other nodes have yet to confirm.
    pub fn backlog(&self) -> usize {
        self.peers.read().values().map(|peer| peer.state.lock().link.backlog()).sum()
    }

    /// Sets the handler of a method. It runs in line with the bus, so it must not block.
    pub fn serve_bytes(&self, method: Method, handler: impl Fn(NodeId, Bytes, Reply) + Send + Sync + 'static) {
        assert!(self.handlers[method as usize].set(Box::new(handler)).is_ok(), "{method:?} is served twice");
    }

    pub fn serve<T: DeserializeOwned>(
        &self,
        method: Method,
        handler: impl Fn(NodeId, T, Reply) + Send + Sync + 'static,
    ) {
        self.serve_bytes(method, move |from, body, reply| match decode(&body) {
            Ok(request) => handler(from, request, reply),
            Err(error) => reply.send(Err(error)),
        });
    }

    /// Calls any node, this one too. The body is `parts`, joined.
    pub fn call_bytes(&self, node: NodeId, method: Method, parts: &[&[u8]], answered: Option<Answered>) {
        if node == self.me {
            self.handle(
                node,
                method as u8,
                parts.concat().into(),
                Reply(answered.map_or(Route::Nowhere, Route::Local)),
            );
        } else if let Some(peer) = self.peer(node) {
            peer.call(method, parts, answered);
        } else if let Some(answered) = answered {
            answered(Err(unreachable()));
        }
    }

    /// Like [`Self::call_bytes`] with no answer, but says at once if the node cannot be reached. While the link is
    /// congested, the bytes count against `share` until the node has taken them.
    #[inline]
    pub fn send(
        &self,
        node: NodeId,
        method: Method,
        parts: &[&[u8]],
        urgency: Urgency,
        share: Option<&Arc<Share>>,
    ) -> Result<()> {
        if node == self.me {
            self.call_bytes(node, method, parts, None);
            return Ok(());
        }
        let peers = self.peers.read();
        let peer = peers.get(&node).ok_or_else(unreachable)?;
        if let (true, Some(share)) = (peer.send(method, parts, urgency)?, share) {
            let charge = share.charge(Pool::Bus, BARRIER_BYTES + parts.iter().map(|part| part.len()).sum::<usize>());
            peer.call(Method::Barrier, &[], Some(Box::new(|_| drop(charge))));
        }
        Ok(())
    }

    /// The call is made at once, whether or not the answer is awaited.
    pub fn call<Q: Serialize, A: DeserializeOwned>(
        &self,
        node: NodeId,
        method: Method,
        request: &Q,
    ) -> impl Future<Output = Result<A>> + Send + use<Q, A> {
        let answer = self.call_encoded(node, method, &json::encode(request));
        async { decode(&answer.await?) }
    }

    /// A call that wants no answer.
    pub fn tell(&self, nodes: impl IntoIterator<Item = NodeId>, method: Method, request: &impl Serialize) {
        let body = std::cell::LazyCell::new(|| json::encode(request));
        nodes.into_iter().for_each(|node| self.call_bytes(node, method, &[body.as_bytes()], None));
    }

    /// Calls every peer at once. The future ends when each has handled the call, or is lost.
    pub fn broadcast<Q: Serialize>(&self, method: Method, request: &Q) -> impl Future<Output = ()> + Send + use<Q> {
        let body = std::cell::LazyCell::new(|| json::encode(request));
        let calls: Vec<_> = self.peers().into_iter().map(|node| self.call_encoded(node, method, &body)).collect();
        async { drop(futures_util::future::join_all(calls).await) }
    }

    fn call_encoded(&self, node: NodeId, method: Method, body: &str) -> impl Future<Output = Result<Bytes>> + use<> {
        let (answer, answered) = oneshot::channel();
        self.call_bytes(node, method, &[body.as_bytes()], Some(Box::new(|result| _ = answer.send(result))));
        async { answered.await.unwrap_or_else(|_| Err(in_doubt())) }
    }

    fn peer(&self, node: NodeId) -> Option<Arc<Peer>> {
        self.peers.read().get(&node).cloned()
    }

    fn meet(self: &Arc<Self>, node: NodeId) -> Arc<Peer> {
        self.peer(node).unwrap_or_else(|| {
            let mut peers = self.peers.write();
            let peer = peers.entry(node).or_insert_with(|| {
                let peer = Peer::new(node);
                background::spawn("bus publisher", peer.clone().publish(self.clone()));
                peer
            });
            peer.clone()
        })
    }

    fn window(&self) -> usize {
        (SHARED_WINDOW / self.peers.read().len().max(1)).max(64 << 10)
    }

    /// Takes a batch from the bus.
    fn receive(self: &Arc<Self>, mut batch: Bytes) {
        let Some(header) = link::Header::read(&mut batch) else {
            if !self.has_met_other_format.swap(true, Ordering::Relaxed) {
                tracing::error!(
                    "a node on this bus does not use format {}; run one version on all nodes",
                    link::FORMAT
                );
            }
            return;
        };
        if self.leaving.load(Ordering::Relaxed) && !header.up {
            // The peer has heard our goodbye, and must not be greeted again.
            return drop(self.peers.write().remove(&header.from));
        }
        let peer = self.meet(header.from);
        let mut reader = peer.inbound.lock();
        let mut state = peer.state.lock();
        let mut arrival = state.link.receive(header, batch);
        if arrival.resends {
            crate::telemetry::METRICS.resends.inc();
        }
        let epoch = state.link.epoch();
        if state.link.is_pressing() {
            peer.schedule_batch(&mut state, Urgency::Now);
        } else if state.link.owes_batch() {
            peer.schedule_batch(&mut state, Urgency::Soon);
        }
        let orphans = arrival.ended.then(|| state.orphans());
        drop(state);
        coalesce(|| {
            if let Some(orphans) = orphans {
                self.ended(&peer, &mut reader, orphans);
            }
            if arrival.began {
                self.events.tell(&PeerEvent::Up(peer.id));
            }
            while let Some(record) = reader.next(&mut arrival.bytes) {
                if record.method == Method::Goodbye as u8 {
                    return self.drop_peer(&peer, &mut reader);
                }
                self.dispatch(&peer, epoch, record);
            }
        });
    }

    fn dispatch(&self, peer: &Arc<Peer>, epoch: u64, Record { method, ticket, body }: Record) {
        if method == Method::Answer as u8 || method == Method::Refusal as u8 {
            let Some(answered) = peer.state.lock().calls.remove(&ticket) else { return };
            return answered(if method == Method::Answer as u8 { Ok(body) } else { decode(&body).and_then(Err) });
        }
        let route = if ticket == 0 { Route::Nowhere } else { Route::Remote { peer: peer.clone(), epoch, ticket } };
        self.handle(peer.id, method, body, Reply(route));
    }

    fn handle(&self, from: NodeId, method: u8, body: Bytes, reply: Reply) {
        if method == Method::Barrier as u8 {
            return reply.send(Ok(&[]));
        }
        match self.handlers.get(usize::from(method)).and_then(OnceLock::get) {
            Some(handler) => handler(from, body, reply),
            None => reply.send(Err(Error::unavailable("the other node runs a version that does not know this call"))),
        }
    }

    fn ended(&self, peer: &Peer, reader: &mut Reader, orphans: Vec<Answered>) {
        *reader = Reader::default();
        self.events.tell(&PeerEvent::Down(peer.id));
        orphans.into_iter().for_each(|answered| answered(Err(in_doubt())));
    }

    fn drop_peer(&self, peer: &Peer, reader: &mut Reader) {
        let mut state = peer.state.lock();
        state.link.give_up();
        peer.schedule_batch(&mut state, Urgency::Now);
        let orphans = state.orphans();
        drop(state);
        self.ended(peer, reader, orphans);
    }
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| {
        tracing::warn!("cannot read a call from another node: {:?}", error.classify());
        incompatible_version()
    })
}

/// The answer to a call that cannot be read.
pub fn incompatible_version() -> Error {
    Error::unavailable("the nodes run versions that do not understand each other")
}
