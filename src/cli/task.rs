//! `a2a-router task`.

use std::path::PathBuf;

use a2a_router_client::Client;
use clap::{Args, Subcommand};
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::{
    output::Output,
    remote::{Router, print_table},
    send::print_events,
};
use crate::model::{
    a2a::{self, Operation, StreamEvent, TaskPage, text_of},
    json::{self, Json},
};

#[derive(Args)]
pub struct Task {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    router: Router,
}

#[derive(Subcommand)]
enum Action {
    /// Prints what a task has come to so far
    Get {
        id: String,
        /// Saves its files, texts and data in this folder
        #[arg(long, value_name = "DIR")]
        output: Option<PathBuf>,
    },
    /// Lists your latest tasks with an agent
    List {
        agent: String,
        /// Only those of this conversation
        #[arg(long)]
        context: Option<String>,
        /// From 1 to 100
        #[arg(long, default_value = "50")]
        limit: usize,
    },
    /// Prints a task's answer as it comes, until the task ends or asks a question
    Watch { id: String },
    /// Cancels a task
    Cancel { id: String },
}

impl Task {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { action, router } = self;
        let (id, kind) = match &action {
            Action::List { agent, context, limit } => {
                return list(&router, agent, json!({"contextId": context, "pageSize": limit})).await;
            }
            Action::Get { id, .. } | Action::Watch { id } => (id, "a2a.task.watch"),
            Action::Cancel { id } => (id, "a2a.task.cancel"),
        };
        let output = match &action {
            Action::Get { output: Some(folder), .. } => Some(Output::open(&router, folder)?),
            _ => None,
        };
        // Unlike A2A, the socket finds a task by its id alone.
        let ack =
            Client::connect(&router.urls(), router.token()?).await?.0.call(json!({"type": kind, "taskId": id})).await?;
        if let Action::Cancel { .. } = action {
            println!("{}", if router.json { ack.to_string() } else { format!("Cancelled {id}.") });
            return Ok(());
        }
        let agent = ack["target"].as_str().unwrap_or_default();
        let remote = router.agent(agent)?;
        let subscribed = match action {
            Action::Watch { .. } => remote.events(Operation::Subscribe, json!({"id": id})).await.ok(),
            _ => None,
        };
        let events = match subscribed {
            Some(events) => events,
            None => stream::iter([remote.call(Operation::Get, json!({"id": id})).await.map(StreamEvent::Task)]).boxed(),
        };
        print_events(events, agent, router.json, true, output).await
    }
}

async fn list(router: &Router, agent: &str, params: serde_json::Value) -> anyhow::Result<()> {
    let page: TaskPage = router.agent(agent)?.call(Operation::List, params).await?;
    if router.json {
        page.tasks.iter().for_each(|task| println!("{}", json::encode(task)));
        return Ok(());
    }
    let row = |task: &a2a::Task| {
        let asked = task.history.first().map(|message| text_of(&message.parts)).unwrap_or_default();
        let updated = Json::of(&task.status.timestamp).as_text().unwrap_or_default();
        vec![task.id.to_string(), task.status.state.name().replace("TASK_STATE_", ""), updated, asked]
    };
    print_table(&["TASK", "STATE", "UPDATED", "ASKED"], page.tasks.iter().map(row));
    Ok(())
}
