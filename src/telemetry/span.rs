//! One span. It is handed its parent and gives out its own `traceparent`, since work moves between tasks, batches and
//! nodes. With tracing off it records nothing, and passes the parent on.

use std::fmt::Display;

use opentelemetry::trace::Status;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::export::{TRACING, context_of, traceparent_of};
use crate::model::{Error, Result};

pub(super) const TARGET: &str = "step";

#[derive(Debug, Clone, Copy)]
pub enum Role {
    Server,
    Client,
    Producer,
    Consumer,
}

/// It ends when it is dropped.
pub struct TraceSpan {
    span: Span,
    traceparent: Option<String>,
}

/// Whether this node traces, and the caller has chosen this trace to be kept.
pub fn is_recorded(traceparent: &str) -> bool {
    TRACING.get().is_some()
        && u8::from_str_radix(&traceparent[traceparent.len().saturating_sub(2)..], 16).is_ok_and(|flags| flags & 1 == 1)
}

/// Whether to trace a message that has no `traceparent`.
#[inline]
pub fn samples_message() -> bool {
    TRACING.get().is_some_and(|tracing| rand::random_bool(tracing.message_share))
}

impl TraceSpan {
    /// With no parent, it begins a trace if it `opens` one, and otherwise records nothing.
    pub fn new(role: Role, name: impl Display, parent: Option<&str>, opens: bool) -> Self {
        if TRACING.get().is_none() || (parent.is_none() && !opens) {
            return Self { span: Span::none(), traceparent: parent.map(str::to_owned) };
        }
        let kind = ["server", "client", "producer", "consumer"][role as usize];
        let span = tracing::info_span!(target: TARGET, parent: None, "step", otel.name = %name, otel.kind = kind);
        _ = parent.map(|parent| span.set_parent(context_of(parent)));
        Self { traceparent: traceparent_of(&span.context()), span }
    }

    /// Something for an agent leaves this node, through Redis if it `crosses` to another.
    pub fn send(agent: &str, crosses: bool, parent: Option<&str>) -> Self {
        Self::new(Role::Producer, format_args!("send {agent}"), parent, true).of_messaging(["send"; 2], agent, crosses)
    }

    /// Something is put on an agent's socket.
    pub fn deliver(agent: &str, crossed: bool, parent: Option<&str>) -> Self {
        Self::new(Role::Consumer, format_args!("deliver {agent}"), parent, false).of_messaging(
            ["deliver", "process"],
            agent,
            crossed,
        )
    }

    fn of_messaging(self, [name, kind]: [&str; 2], agent: &str, over_redis: bool) -> Self {
        self.with("messaging.system", if over_redis { "redis" } else { env!("CARGO_PKG_NAME") })
            .with("messaging.operation.name", name)
            .with("messaging.operation.type", kind)
            .with("messaging.destination.name", agent)
    }

    /// `value` must be an id or a name, and never content.
    pub fn with(self, key: &'static str, value: impl Display) -> Self {
        if !self.span.is_none() {
            self.span.set_attribute(key, value.to_string());
        }
        self
    }

    pub fn traceparent(&self) -> Option<&str> {
        self.traceparent.as_deref()
    }

    /// Only the code is kept, since a message may quote content.
    pub fn fail(&self, error: &Error) {
        self.span.set_attribute("error.type", error.code.name());
        self.span.set_status(Status::error(""));
    }

    /// Does the work within this span, which then ends.
    pub fn run<T>(self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        super::within(
            self.traceparent.clone(),
            futures_util::TryFutureExt::inspect_err(work, move |error| {
                tracing::debug!(code = error.code.name(), "a call was refused");
                self.fail(error);
            }),
        )
    }
}
