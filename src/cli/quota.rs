//! `a2a-router quota`.

use clap::{Args, Subcommand};
use serde_json::json;

use super::admin::{Admin, Place};
use crate::{
    access::{Override, Overrides, RuleSet},
    model::{AgentId, UserId, json},
    node::rate,
};

#[derive(Args)]
pub struct Quota {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    place: Place,
}

#[derive(Subcommand)]
enum Action {
    /// Gives a user quotas of its own. For any that is left out, it has the nodes' setting
    User {
        id: UserId,
        /// Live messages a second
        #[arg(long, value_parser = rate)]
        messages_per_s: Option<f64>,
        /// Other calls a second
        #[arg(long, value_parser = rate)]
        calls_per_s: Option<f64>,
        /// Registered agents
        #[arg(long)]
        agents: Option<usize>,
        /// Bytes of profiles, services and skills
        #[arg(long)]
        bytes: Option<usize>,
        /// Bytes of uploaded files
        #[arg(long)]
        file_bytes: Option<u64>,
    },
    /// Limits the messages and tasks that an agent gets, from all callers together
    Agent {
        id: AgentId,
        /// In a second. Without it, there is no limit
        #[arg(long, value_parser = rate)]
        per_s: Option<f64>,
    },
    /// Lists what has been set
    #[command(visible_alias = "show")]
    List,
}

impl Quota {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.place.open().await?;
        match self.action {
            Action::User { id, messages_per_s, calls_per_s, agents, bytes, file_bytes } => {
                let own = Override { messages_per_s, calls_per_s, agents, bytes, file_bytes };
                let own = Some(own).filter(|own| *own != Override::default());
                if admin.user(&id).await?.is_none() {
                    eprintln!("warning: no user `{id}` is stored, which is right only for an issuer's user");
                }
                set(&admin, format!("users/{id}"), json::encode(&own), |all| {
                    all.users.remove(&id);
                    all.users.extend(own.map(|own| (id.clone(), own)));
                })
                .await
            }
            Action::Agent { id, per_s } => {
                set(&admin, format!("agents/{id}"), json::encode(&per_s), |all| {
                    all.agents.remove(&id);
                    all.agents.extend(per_s.map(|rate| (id.clone(), rate)));
                })
                .await
            }
            Action::List => {
                let Overrides { users, agents } = Overrides::parse(&RuleSet::Quotas.read(&*admin.store).await?)?;
                let users = users.iter().map(|(id, own)| {
                    json!({"user": id, "messages/s": own.messages_per_s, "calls/s": own.calls_per_s, "agents": own.agents, "bytes": own.bytes, "file bytes": own.file_bytes})
                });
                let agents = agents.iter().map(|(id, rate)| json!({"agent": id, "messages and tasks/s": rate}));
                admin.list(
                    &[
                        "user",
                        "agent",
                        "messages/s",
                        "calls/s",
                        "agents",
                        "bytes",
                        "file bytes",
                        "messages and tasks/s",
                    ],
                    users.chain(agents),
                );
                Ok(())
            }
        }
    }
}

async fn set(admin: &Admin, target: String, detail: String, change: impl Fn(&mut Overrides)) -> anyhow::Result<()> {
    let amend = |text: &str| {
        let mut all = Overrides::parse(text)?;
        change(&mut all);
        Ok(json::encode(&all))
    };
    RuleSet::Quotas.amend(&*admin.store, amend).await?;
    admin.announce();
    admin.record("quota.set", target, Some(detail)).await
}
