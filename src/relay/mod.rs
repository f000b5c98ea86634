//! Relays for A2A agents that have a URL. `connect` runs one on a socket, and a node hosts those of the registry.

mod agent;
mod host;
mod router;
mod sink;
mod task;

pub use agent::Relay;
pub use host::RelayHost;
