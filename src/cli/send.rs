//! `a2a-router send`, and how a task's events are printed.

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Context, anyhow, bail};
use clap::Args;
use futures_util::TryStreamExt;

use super::{
    answer::Answer,
    attach::attach_all,
    output::Output,
    remote::{Router, plain},
};
use crate::{
    model::{
        a2a::{Artifact, Message, Operation, Part, Role, SendRequest, StreamEvent, TaskState, TaskStatus, text_of},
        json::{self, Json},
        limits,
    },
    outbound::a2a::Events,
};

#[derive(Args)]
pub struct Send {
    /// The agent's id
    agent: String,
    /// What to say
    text: String,
    /// Attaches a file, and uploads it if it is over 1 MiB; may be given several times
    #[arg(long)]
    file: Vec<PathBuf>,
    /// Saves the files, texts and data that come back in this folder
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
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
        let output = self.output.as_deref().map(|folder| Output::open(&self.router, folder)).transpose()?;
        message.parts.extend(attach_all(&self.router, &self.file).await?);
        if message.size() + 1024 > limits::FRAME_BYTES {
            bail!("the message is over {} bytes; put its text in a file, which --file uploads", limits::FRAME_BYTES);
        }
        let events = self
            .router
            .agent(&self.agent)?
            .events(Operation::Stream, SendRequest { message, ..SendRequest::default() })
            .await?;
        print_events(events, &self.agent, self.router.json, false, output).await
    }
}

/// The answer goes to standard output, and all about it to standard error. It fails if the task does.
/// `past` says whether to print the artifacts that the task has already.
pub async fn print_events(
    mut events: Events,
    agent: &str,
    as_json: bool,
    past: bool,
    output: Option<Output<'_>>,
) -> anyhow::Result<()> {
    let (mut printer, mut id, mut last) = (Printer { as_json, ..Printer::default() }, String::new(), None);
    while let Some(event) =
        events.try_next().await.map_err(|_| anyhow!("lost the router; go on with: a2a-router task watch {id}"))?
    {
        if as_json {
            println!("{}", json::encode(&event));
        }
        match event {
            StreamEvent::Message(message) => {
                printer.chunk(&Artifact { parts: message.parts, ..Artifact::default() }, false)?;
                last = Some(TaskStatus { state: TaskState::Completed, message: None, timestamp: None });
            }
            StreamEvent::Task(task) => {
                task.artifacts.iter().filter(|_| past).try_for_each(|artifact| printer.chunk(artifact, false))?;
                let waits = past && task.status.state.is_paused();
                (id, last) = (task.id.to_string(), Some(task.status));
                if waits {
                    break;
                }
                if !past && !as_json && std::io::stderr().is_terminal() {
                    eprintln!("... task {id}");
                }
            }
            StreamEvent::ArtifactUpdate { artifact, append, .. } => printer.chunk(&artifact, append == Some(true))?,
            StreamEvent::StatusUpdate { status, metadata, .. } => {
                let discarded = metadata.as_ref().and_then(discarded_artifacts).unwrap_or_default();
                printer.answer.discard(&discarded);
                if !as_json && !discarded.is_empty() {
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
    let has_failed = state.is_terminal() && state != TaskState::Completed;
    if !has_failed {
        printer.parts(&said).and(printer.end_line())?;
    }
    if let Some(output) = output {
        // A status's text is about the task, but its files are a part of the answer.
        let parts = said.iter().filter(|part| part.raw.is_some() || part.url.is_some()).cloned().collect();
        let mut artifacts = printer.answer.artifacts;
        artifacts.push(Artifact { parts, ..Artifact::default() });
        output.save(artifacts).await?;
    }
    if has_failed {
        bail!(
            "{}",
            format!("task {id} ended as {}: {}", state.name(), plain(&text_of(&said))).trim_end_matches([':', ' '])
        );
    }
    if state.is_paused() {
        eprintln!("The agent is waiting. Answer with: a2a-router send {agent} --task {id} \"...\"");
    } else if !state.is_terminal() {
        eprintln!("Task {id} is {}. Follow it with: a2a-router task watch {id}", state.name());
    }
    Ok(())
}

/// The artifacts that a status update voids, since the task has started over.
fn discarded_artifacts(metadata: &Json) -> Option<Vec<String>> {
    let mut metadata: serde_json::Value = serde_json::from_str(metadata.get()).ok()?;
    serde_json::from_value(metadata.pointer_mut("/a2a-router/discardedArtifacts")?.take()).ok()
}

#[derive(Default)]
struct Printer {
    as_json: bool,
    line_open: bool,
    answer: Answer,
    /// The id of the artifact that was printed last.
    latest: Option<String>,
}

impl Printer {
    /// What is printed cannot be taken back. So of a replacement that only goes on from there, the rest is printed,
    /// and any other is printed whole, after a notice.
    fn chunk(&mut self, chunk: &Artifact, append: bool) -> std::io::Result<()> {
        let replaced = self.answer.add(chunk, append).filter(|text| !text.is_empty());
        let is_latest = self.latest.replace(chunk.artifact_id.clone()).as_ref() == Some(&chunk.artifact_id);
        let text: Option<String> = chunk.parts.iter().map(|part| part.text.as_deref()).collect();
        if let (Some(replaced), Some(text)) = (&replaced, &text)
            && let Some(rest) = text.strip_prefix(replaced.as_str())
            && (is_latest || rest.is_empty())
        {
            return self.parts(&[Part::text(rest)]);
        }
        if !append {
            self.end_line()?;
        }
        if replaced.is_some() && !self.as_json {
            eprintln!("... the text above is replaced with this:");
        }
        self.parts(&chunk.parts)
    }

    fn parts(&mut self, parts: &[Part]) -> std::io::Result<()> {
        for part in if self.as_json { &[] } else { parts } {
            let text = match (&part.text, &part.data) {
                (Some(text), _) => text.clone(),
                (None, Some(data)) => format!("{}\n", data.get()),
                (None, None) => {
                    let about = part.filename.iter().chain(&part.media_type).take(1).chain(&part.url);
                    format!("[file{}]\n", about.flat_map(|word| [" ", word]).collect::<String>())
                }
            };
            if part.text.is_none() {
                self.end_line()?;
            }
            write!(std::io::stdout(), "{}", plain(&text))?;
            if !text.is_empty() {
                self.line_open = !text.ends_with('\n');
            }
        }
        std::io::stdout().flush()
    }

    fn end_line(&mut self) -> std::io::Result<()> {
        if std::mem::take(&mut self.line_open) { writeln!(std::io::stdout()) } else { Ok(()) }
    }
}
