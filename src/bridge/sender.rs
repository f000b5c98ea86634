//! Who sends messages, and where their answers go.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{
    access::Permits,
    budget::Share,
    directory::Presence,
    model::{
        AgentId, Error,
        agent::Profile,
        frame::{ErrorFrame, Frame, Undelivered},
        live::{MessageKind, Origin},
        user::Identity,
    },
    sink::Sink,
    telemetry::METRICS,
};

/// One registration of an agent, or a user that sends resources with no `from`.
pub struct Sender {
    pub agent: Option<Arc<Presence>>,
    pub(super) sink: Arc<dyn Sink>,
    pub(super) permits: Arc<Permits>,
    pub(super) share: Arc<Share>,
    /// Its live messages that have been neither written nor refused.
    pub(super) unsettled: AtomicUsize,
}

impl Sender {
    pub fn who(&self) -> &Identity {
        &self.permits.who
    }

    pub fn id(&self) -> Option<&AgentId> {
        self.who().agent.as_ref()
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled.load(Relaxed) == 0
    }

    pub(super) fn profile(&self) -> Option<&Profile> {
        self.agent.as_ref().map(|agent| &*agent.profile)
    }

    pub(super) fn origin(&self) -> Option<Origin<'_>> {
        self.agent.as_ref().map(|agent| Origin { id: agent.id().as_str().as_bytes(), address: agent.address })
    }

    /// Tells it of one message by its `id`, or of some by their names.
    pub(super) fn refuse(&self, kind: MessageKind, id: Option<&str>, undelivered: Option<Undelivered>, error: Error) {
        METRICS.error(error.code, undelivered.as_ref().map_or(1, |named| named.count));
        let id = id.and_then(|id| serde_json::from_str(id).ok());
        self.sink.send(Frame::Error(ErrorFrame { id, command: Some(kind.name().to_owned()), error, undelivered }));
    }
}
