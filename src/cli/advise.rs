//! `a2a-router advise`.

use anyhow::{Context, bail};
use clap::Args;

use super::remote::{Router, plain};
use crate::model::{
    DECISION_AGENT,
    a2a::{Message, Operation, Role, SendRequest, StreamEvent},
    advice::{Advice, Ranker},
    json::{self, Json},
};

#[derive(Args)]
pub struct Advise {
    /// What is to be done, in Spanish or English. Put `--` before a text that begins with a hyphen
    #[arg(required = true)]
    project: Vec<String>,
    #[command(flatten)]
    router: Router,
}

impl Advise {
    pub async fn run(self) -> anyhow::Result<()> {
        let request =
            SendRequest { message: Message::text(Role::User, self.project.join(" ")), ..SendRequest::default() };
        let StreamEvent::Task(task) = self.router.agent(DECISION_AGENT)?.call(Operation::Send, request).await? else {
            bail!("the Decision Agent gave no advice");
        };
        let data = task.artifacts.iter().flat_map(|artifact| &artifact.parts).find_map(|part| part.data.as_ref());
        let data = data.with_context(|| plain(&task.said().unwrap_or_default()))?;
        if self.router.json {
            println!("{}", data.get());
            return Ok(());
        }
        let advice: Advice = json::parse(data.get(), "advice")?;
        let (team, others): (Vec<_>, Vec<_>) = advice.ranking.iter().partition(|it| advice.team.contains(&it.agent_id));
        let width = advice.ranking.iter().map(|it| it.agent_id.as_str().chars().count()).max().unwrap_or(0);
        if team.is_empty() {
            println!("No registered agent fits this project.");
        }
        for (title, listed) in [("Team", &team[..]), ("Next best", &others[..others.len().min(3)])] {
            for (candidate, number) in listed.iter().zip(0..) {
                if number == 0 {
                    println!("{title}:");
                }
                let (id, status) =
                    (candidate.agent_id.as_str(), Json::of(&candidate.status).as_text().unwrap_or_default());
                println!(
                    "{}",
                    plain(&format!("  {id:width$}  {:.2}  {status:6}  {}", candidate.score, candidate.reason))
                );
            }
        }
        if !advice.uncovered.is_empty() && !team.is_empty() {
            println!("Not covered: {}", plain(&advice.uncovered.join("; ")));
        }
        if advice.ranker == Ranker::Lexical {
            eprintln!("This is by keywords alone, since the router has no model loaded.");
        } else if advice.pending > 0 {
            eprintln!("{} entries are still ranked by keywords alone.", advice.pending);
        }
        Ok(())
    }
}
