//! A2A: its messages and tasks, its cards, operations and errors, and its older dialect.

mod card;
mod card_faults;
mod dialect;
mod fault;
mod operation;

pub use a2a_router_protocol::a2a::*;
pub use card::{Binding, Card, Interface, Offer};
pub use card_faults::card_faults;
pub use dialect::Dialect;
pub use fault::{DOMAIN, Fault};
pub use operation::{
    Authentication, HookConfig, Operation, Query, SendConfiguration, SendRequest, StreamEvent, TaskPage,
};

/// What the path of each gRPC method begins with.
pub const GRPC_SERVICE: &str = "/lf.a2a.v1.A2AService/";
