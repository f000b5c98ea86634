//! `a2a-router policy`.

use anyhow::{Context, ensure};
use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;

use super::{
    admin::{Admin, Place},
    remote::{plain, read_text},
};
use crate::{
    access::{self, Policies, Protected, RuleSet, Target},
    model::{
        AgentId, DECISION_ADDRESS, DECISION_AGENT, UserId,
        catalog::{Key, Kind},
        user::{Identity, User},
    },
    registry::Item,
};

#[derive(Args)]
pub struct Policy {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    place: Place,
}

#[derive(Subcommand)]
enum Action {
    /// Replaces the policies with those in a Cedar file. If any is invalid, the earlier ones stay
    Set { file: String },
    /// Prints the policies, as they were written
    #[command(visible_alias = "list")]
    Show,
    /// Removes them all, which leaves the built-in rules
    Clear,
    /// Says whether a call would pass, and why. It exits with 1 if it would not
    Check(Check),
}

#[derive(Clone, Copy, ValueEnum)]
enum Verb {
    Find,
    Call,
    Register,
    Manage,
    Subscribe,
}

#[derive(Clone, Copy, ValueEnum)]
enum Resource {
    Agent,
    Mcp,
    Endpoint,
    Skill,
    Topic,
}

#[derive(Args)]
struct Check {
    action: Verb,
    /// The id of an agent, or of an entry or a topic of another --kind. To publish to a topic is to `call` it
    target: String,
    #[arg(long, default_value = "agent")]
    kind: Resource,
    /// Who asks [default: someone with no token]
    #[arg(long)]
    user: Option<UserId>,
    /// Further groups, such as those that an issuer gives, with commas between them
    #[arg(long, alias = "group", value_delimiter = ',', requires = "user")]
    groups: Vec<String>,
    /// The user's agent that makes the call
    #[arg(long, requires = "user")]
    from: Option<AgentId>,
    /// Tries the policies in this file, in place of the stored ones
    #[arg(long)]
    file: Option<String>,
}

impl Policy {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.place.open().await?;
        match self.action {
            Action::Set { file } => admin.set(RuleSet::Policies, "policy.set", Some(&file)).await,
            Action::Clear => admin.set(RuleSet::Policies, "policy.clear", None).await,
            Action::Show => admin.show(RuleSet::Policies).await,
            Action::Check(check) => check.run(&admin).await,
        }
    }
}

impl Check {
    async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let text = match &self.file {
            Some(file) => read_text(file)?,
            None => RuleSet::Policies.read(&*admin.store).await?,
        };
        let (policies, who) = (Policies::parse(&text)?, self.identity(admin).await?);
        let action = match self.action {
            Verb::Find => access::Action::Find,
            Verb::Call => access::Action::Call,
            Verb::Register => access::Action::Register,
            Verb::Manage => access::Action::Manage,
            Verb::Subscribe => access::Action::Subscribe,
        };
        let kind = match self.kind {
            _ if action == access::Action::Subscribe => Kind::Topic,
            Resource::Agent => Kind::Agent,
            Resource::Mcp => Kind::McpServer,
            Resource::Endpoint => Kind::Endpoint,
            Resource::Skill => Kind::Skill,
            Resource::Topic => Kind::Topic,
        };
        let id = &*self.target;
        let (item, router) = (Item::stored(&*admin.store, &Key::new(kind, id)).await?, DECISION_ADDRESS.parse().ok());
        let owner = if id == DECISION_AGENT {
            router.as_ref()
        } else {
            who.as_ref().map(|who| &who.user).filter(|_| action == access::Action::Register)
        };
        let unstored = owner.map(|owner| Target { kind, id, owner, private: false, has_credentials: false });
        let topic = (kind == Kind::Topic).then(|| Target::topic(id));
        let target = topic.or(item.as_ref().map(Item::target)).or(unstored).ok_or_else(|| kind.unknown(id))?;
        let authorization = policies.rule(who.as_ref(), action, &target);
        let why = format!("{} `{id}` {}", kind.noun(), access::explain(&authorization));
        match admin.json {
            true => println!("{}", json!({"allowed": authorization.is_ok(), "reason": why})),
            false => println!("{}: {}.", if authorization.is_ok() { "Allowed" } else { "Denied" }, plain(&why)),
        }
        authorization.ok().map(drop).context(super::Quiet)
    }

    async fn identity(&self, admin: &Admin) -> anyhow::Result<Option<Identity>> {
        let Some(id) = &self.user else { return Ok(None) };
        let mut user = admin.user(id).await?.unwrap_or_else(|| {
            eprintln!("`{id}` is not stored, and so counts as no admin, with only the groups given.");
            User::new(id.clone())
        });
        ensure!(user.may_sign_in(), "user `{id}` has been revoked or has expired, so all its calls fail");
        if let Some(from) = &self.from {
            let agent = Item::stored(&*admin.store, &Key::new(Kind::Agent, from.as_str())).await?;
            ensure!(
                agent.is_none_or(|agent| agent.target().owner == id),
                "`{from}` belongs to another user, so `{id}` cannot speak for it"
            );
        }
        user.groups.extend(self.groups.clone());
        Ok(Some(user.identity().through(self.from.as_ref())))
    }
}
