//! `a2a-router send`, and how a task's events are printed.

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Context, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;
use futures_util::TryStreamExt;

use super::remote::{Router, plain};
use crate::{
    model::{
        a2a::{Message, Operation, Part, Role, SendRequest, StreamEvent, TaskState, TaskStatus, text_of},
        json, limits,
    },
    outbound::a2a::Events,
};

#[derive(Args)]
pub struct Send {
    /// The agent's id
    agent: String,
    /// What to say
    text: String,
    /// Attaches a file; may be given several times
    #[arg(long)]
    file: Vec<PathBuf>,
    /// Follows up this task, as when it has asked a question
    #[arg(long)]
    task: Option<String>,
    /// Goes on with this conversation
    #[arg(long)]
    context: Option<String>,
    #[command(flatten)]
    router: Router,
}

impl Send {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut message =
            Message { task_id: self.task, context_id: self.context, ..Message::text(Role::User, self.text) };
        for path in &self.file {
            message.parts.push(attach(path).with_context(|| format!("cannot attach {}", path.display()))?);
        }
        if message.size() + 1024 > limits::FRAME_BYTES {
            bail!("the files come to 6 MiB or more; send their URLs instead");
        }
        let events = self
            .router
            .agent(&self.agent)?
            .events(Operation::Stream, SendRequest { message, ..SendRequest::default() })
            .await?;
        print_events(events, &self.agent, self.router.json, false).await
    }
}

fn attach(path: &std::path::Path) -> anyhow::Result<Part> {
    if std::fs::metadata(path)?.len() > (limits::FRAME_BYTES / 4 * 3) as u64 {
        bail!("it is over 6 MiB; send its URL instead");
    }
    Ok(Part {
        raw: Some(BASE64_STANDARD.encode(std::fs::read(path)?)),
        filename: path.file_name().map(|name| name.display().to_string()),
        media_type: Some(mime_guess::from_path(path).first_or_octet_stream().to_string()),
        ..Part::default()
    })
}

/// The answer goes to standard output, and all about it to standard error. It fails if the task does.
/// `past` says whether to print the artifacts that the task has already.
pub async fn print_events(mut events: Events, agent: &str, as_json: bool, past: bool) -> anyhow::Result<()> {
    let (mut printer, mut id, mut last) = (Printer { as_json, line_open: false }, String::new(), None);
    while let Some(event) =
        events.try_next().await.map_err(|_| anyhow!("lost the router; go on with: a2a-router task watch {id}"))?
    {
        if as_json {
            println!("{}", json::encode(&event));
        }
        match event {
            StreamEvent::Message(message) => {
                printer.parts(&message.parts)?;
                last = Some(TaskStatus { state: TaskState::Completed, message: None, timestamp: None });
            }
            StreamEvent::Task(task) => {
                task.artifacts
                    .iter()
                    .filter(|_| past)
                    .try_for_each(|artifact| printer.end_line().and(printer.parts(&artifact.parts)))?;
                let waits = past && task.status.state.is_paused();
                (id, last) = (task.id.to_string(), Some(task.status));
                if waits {
                    break;
                }
                if !past && !as_json && std::io::stderr().is_terminal() {
                    eprintln!("... task {id}");
                }
            }
            StreamEvent::ArtifactUpdate { artifact, append, .. } => {
                if append != Some(true) {
                    printer.end_line()?;
                }
                printer.parts(&artifact.parts)?;
            }
            StreamEvent::StatusUpdate { status, metadata, .. } => {
                if !as_json && metadata.is_some_and(|metadata| metadata.get().contains(r#""discardedArtifacts":[""#)) {
                    printer.end_line()?;
                    eprintln!("... the agent has started over, so the answer above is void");
                }
                if let Some(message) = status.message.as_ref().filter(|_| !status.state.is_settled() && !as_json) {
                    eprintln!("... {}", plain(&text_of(&message.parts)));
                }
                last = Some(status);
            }
        }
    }
    printer.end_line()?;
    let TaskStatus { state, message, .. } = last.context("the router sent nothing")?;
    let said = message.map(|message| message.parts).unwrap_or_default();
    if state.is_terminal() && state != TaskState::Completed {
        bail!(
            "{}",
            format!("task {id} ended as {}: {}", state.name(), plain(&text_of(&said))).trim_end_matches([':', ' '])
        );
    }
    printer.parts(&said).and(printer.end_line())?;
    if state.is_paused() {
        eprintln!("The agent is waiting. Answer with: a2a-router send {agent} --task {id} \"...\"");
    } else if !state.is_terminal() {
        eprintln!("Task {id} is {}. Follow it with: a2a-router task watch {id}", state.name());
    }
    Ok(())
}

struct Printer {
    as_json: bool,
    line_open: bool,
}

impl Printer {
    fn parts(&mut self, parts: &[Part]) -> std::io::Result<()> {
        for part in parts.iter().filter(|_| !self.as_json) {
            let text =
                part.text.clone().or_else(|| Some(format!("{}\n", part.data.as_ref()?.get()))).unwrap_or_else(|| {
                    let place = part.url.as_deref().unwrap_or("its bytes show with --json");
                    format!("[file {}: {place}]\n", part.filename.as_deref().unwrap_or_default())
                });
            write!(std::io::stdout(), "{}", plain(&text))?;
            self.line_open = !text.ends_with('\n');
        }
        std::io::stdout().flush()
    }

    fn end_line(&mut self) -> std::io::Result<()> {
        if std::mem::take(&mut self.line_open) { writeln!(std::io::stdout()) } else { Ok(()) }
    }
}
