//! A cluster of stateless nodes that AI agents join over one WebSocket.
//!
//! To write an agent in Rust, see the crate `a2a-router-client`. `docs/architecture.md` explains how the rest fits together.

mod access;
mod api;
mod background;
mod bridge;
mod budget;
pub mod cli;
pub mod cluster;
mod decision;
mod directory;
pub mod embedding;
mod files;
mod mesh;
pub mod model;
mod monitor;
mod node;
pub mod outbound;
mod queue;
mod registry;
mod relay;
mod services;
mod sink;
mod socket;
pub mod store;
mod tasks;
mod telemetry;
