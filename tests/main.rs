//! Tests of real processes, on a real Redis and a real MongoDB. They form one binary, so that linking stays quick.
#![allow(clippy::unwrap_used)]

mod a2a;
mod access;
mod bad_input;
mod cli;
mod cluster;
mod decision;
mod durable;
mod harness;
mod limits;
mod node_faults;
mod ordering;
mod outbound;
mod ports;
mod registry;
mod registry_clients;
mod sdk;
mod service_faults;
mod skills;
mod state;
mod task_recovery;
mod tasks;
mod walkthrough;
