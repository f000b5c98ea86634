//! The command line. Each subcommand has its file.

mod admin;
mod advise;
mod agents;
mod answer;
mod attach;
mod audit;
mod connect;
mod demo;
mod dev;
mod health;
mod inspection;
mod model;
mod output;
mod policy;
mod progress;
mod quota;
mod registry;
mod remote;
mod send;
mod serve;
mod skill;
mod task;
mod token;
mod user;

use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::{Command as Definition, CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};

use crate::telemetry::Telemetry;

/// A router that AI agents join over one WebSocket.
///
/// Every setting is a flag and an environment variable, and `.env` in the current folder is read.
#[derive(Parser)]
#[command(name = "a2a-router", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs one embedded node on loopback, with a built-in admin
    Dev(dev::Dev),
    /// Runs one node as configured
    Serve(crate::node::Settings),
    /// Asks the node on this machine whether it is ready, and exits with 1 if not
    Health(health::Health),
    /// Lists the agents
    Agents(agents::Agents),
    /// Gives an agent a task, and prints its answer as it comes
    Send(send::Send),
    /// Asks the Decision Agent which agents suit a project
    Advise(advise::Advise),
    /// Reads, follows and cancels tasks
    Task(task::Task),
    /// Adds, finds and removes agents, MCP servers and endpoints
    Registry(registry::Registry),
    /// Publishes, lists and downloads skills
    Skill(skill::Skill),
    /// Puts a local, unmodified A2A agent on the router, over an outbound socket
    Connect(connect::Connect),
    /// Manages the Decision Agent's model
    #[command(subcommand)]
    Model(model::Model),
    /// Adds, lists, changes, expires and revokes users
    User(user::User),
    /// Creates, lists, expires and revokes tokens
    Token(token::Token),
    /// Sets who may find, call, register and manage what, and says why a call would pass or fail
    Policy(policy::Policy),
    /// Sets a user's own quotas, and an agent's rate
    Quota(quota::Quota),
    /// Sets the rules that flag, redact or block content
    Inspection(inspection::Inspection),
    /// Filters, follows and exports the audit trail
    Audit(audit::Audit),
}

/// A failure of which all has been said.
#[derive(Debug, thiserror::Error)]
#[error("it failed")]
struct Quiet;

pub fn main() -> ExitCode {
    // Rustls does not choose by itself in a build that has two providers.
    _ = tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().install_default();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Quiet>() => ExitCode::FAILURE,
        // Whoever reads the output has had enough, as `head` does.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    read_dotenv()?;
    let command = parse()?.command;
    let runtime = runtime()?;
    let outcome = runtime.block_on(async {
        let node = match &command {
            Command::Dev(dev::Dev { settings, .. }) | Command::Serve(settings) => {
                Some((&settings.telemetry, settings.name(settings.listen.port())))
            }
            _ => None,
        };
        let telemetry = Telemetry::start(node)?;
        let outcome = match command {
            Command::Health(health) => health.run().await,
            Command::Dev(dev) => dev.run().await,
            Command::Serve(settings) => serve::run(settings).await,
            Command::Agents(agents) => agents.run().await,
            Command::Send(send) => send.run().await,
            Command::Advise(advise) => advise.run().await,
            Command::Model(model) => model.run().await,
            Command::Task(task) => task.run().await,
            Command::Registry(registry) => registry.run().await,
            Command::Skill(skill) => skill.run().await,
            Command::Connect(connect) => connect.run().await,
            Command::User(user) => user.run().await,
            Command::Token(token) => token.run().await,
            Command::Policy(policy) => policy.run().await,
            Command::Quota(quota) => quota.run().await,
            Command::Inspection(inspection) => inspection.run().await,
            Command::Audit(audit) => audit.run().await,
        };
        telemetry.stop().await;
        outcome
    });
    runtime.shutdown_background();
    outcome
}

fn read_dotenv() -> anyhow::Result<()> {
    if !std::path::Path::new(".env").is_file() {
        return Ok(());
    }
    let text = remote::read_text(".env")?;
    crate::model::text::check_quotes(&text).context(".env")?;
    // The library's message quotes the line, which may hold a password.
    let advice = ".env has a line that is not NAME=value; put single quotes around a value with spaces or backslashes";
    dotenvy::from_read(text.as_bytes()).ok().context(advice)
}

fn parse() -> anyhow::Result<Cli> {
    match name_variables(Cli::command()).try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => Ok(cli),
        Err(error) if matches!(error.kind(), ErrorKind::ValueValidation | ErrorKind::InvalidValue) => {
            bail!("{}", error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
        }
        Err(error) => error.exit(),
    }
}

/// Shows each flag's value as its variable, so that an error names both. A variable that is empty counts as not set.
fn name_variables(definition: Definition) -> Definition {
    definition.mut_subcommands(name_variables).mut_args(|flag| {
        match flag.get_env().map(|name| name.display().to_string()) {
            Some(name) if std::env::var_os(&name).is_some_and(|value| value.is_empty()) => {
                flag.env(None).value_name(name)
            }
            Some(name) => flag.value_name(name),
            None => flag,
        }
    })
}

/// On one core, a runtime that shares work among threads would only cost time.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    let mut builder = match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    builder.enable_all().build()
}
