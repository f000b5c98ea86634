//! A share of a crowd, in a process of its own, since the limit on open files is for each process.
//!
//! The child reads its order as a line, writes a line once its agents are registered, waits for a line to start its
//! traffic, and writes its outcome as a line.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use testbed::TOKEN;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use crate::traffic::{AgentPool, Load, Outcome, Target};

const AGENTS_AT_ONCE: usize = 2000;
const SOCKETS_AT_ONCE: usize = 500;

#[derive(Serialize, Deserialize)]
struct Order {
    urls: Vec<String>,
    load: Load,
    duration: Duration,
}

pub struct Share {
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    _child: Child,
}

impl Share {
    /// Returns once all its agents are registered.
    pub async fn connect(urls: Vec<String>, load: Load) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child = command.arg("share").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let input = child.stdin.take().context("a generator has no input")?;
        let output = BufReader::new(child.stdout.take().context("a generator has no output")?).lines();
        let mut share = Self { input, output, _child: child };
        share.ask(&serde_json::to_string(&Order { urls, duration: load.duration, load })?).await?;
        Ok(share)
    }

    pub async fn drive(&mut self) -> Result<Outcome> {
        Ok(serde_json::from_str(&self.ask("start").await?)?)
    }

    async fn ask(&mut self, line: &str) -> Result<String> {
        self.input.write_all(format!("{line}\n").as_bytes()).await?;
        self.output.next_line().await?.context("a generator failed")
    }
}

/// The child's side.
pub async fn serve() -> Result<()> {
    let line = || anyhow::Ok(std::io::stdin().lines().next().context("the run was given up")??);
    let Order { urls, load, duration } = serde_json::from_str(&line()?)?;
    let (target, load) = (Target::router(urls, TOKEN), Load { duration, ..load });
    let at_once = (AGENTS_AT_ONCE / load.agents_per_socket).clamp(1, SOCKETS_AT_ONCE);
    let crowd = AgentPool::connect(&target, &load, at_once).await?;
    println!("registered");
    line()?;
    println!("{}", serde_json::to_string(&crowd.drive(&load, &[], |_| {}).await?)?);
    Ok(())
}
