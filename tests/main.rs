//! Tests of real processes, on a real Redis and a real MongoDB. They form one binary, so that linking stays quick.
#![allow(clippy::unwrap_used)]

mod a2a;
mod access;
mod access_control;
mod audit;
mod bad_input;
mod cli;
mod cluster;
mod console;
mod credentials;
mod decision;
mod deploy;
mod durable;
mod harness;
mod identity;
mod inspection;
mod kubernetes;
mod limits;
mod node_faults;
mod ordering;
mod outbound;
mod policies;
mod ports;
mod quotas;
mod registry;
mod registry_clients;
mod sdk;
mod service_faults;
mod skills;
mod state;
mod task_recovery;
mod tasks;
mod team;
mod telemetry;
mod tls;
mod walkthrough;
