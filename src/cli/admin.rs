//! What the commands for administration share. They work on the store itself, so they need no running node.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use clap::Args;

use crate::{
    access::{
        RuleSet,
        audit::{AuditLog, AuditSettings},
    },
    model::{Timestamp, UserId, audit::AuditEvent, user::User},
    node::StoreSettings,
    store::Store,
};

#[derive(Args)]
pub struct Place {
    /// Prints JSON, an object on each line
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    store: StoreSettings,
}

pub struct Admin {
    pub store: Arc<dyn Store>,
    pub trail: AuditLog,
    pub json: bool,
    /// Which store it is, so that a forgotten setting shows.
    pub place: String,
}

/// A time from now like `30d`, a date, or a time in RFC 3339.
pub fn later(text: &str) -> Result<Timestamp, &'static str> {
    moment(text, |span| Timestamp::now() + span)
}

/// Likewise, but `30d` is that long ago.
pub fn earlier(text: &str) -> Result<Timestamp, &'static str> {
    moment(text, |span| Timestamp::now().minus(span))
}

fn moment(text: &str, from_now: impl FnOnce(Duration) -> Timestamp) -> Result<Timestamp, &'static str> {
    let relative = crate::node::span(text).ok().map(from_now);
    relative
        .or_else(|| text.parse().ok())
        .ok_or("expected a span like 12h or 30d, or a time like 2027-01-31 or 2027-01-31T12:00:00Z")
}

impl Place {
    pub async fn open(&self) -> anyhow::Result<Admin> {
        let (store, host) = (self.store.open().await?, gethostname::gethostname().display().to_string());
        let settings = AuditSettings { enabled: true, retention: Duration::MAX, period: Duration::MAX };
        Ok(Admin {
            trail: AuditLog::new(settings, &host, store.clone()),
            store,
            json: self.json,
            place: self.store.describe()?,
        })
    }
}

impl Admin {
    /// Puts a change in the audit trail, in the name of the system's user.
    pub async fn record(&self, action: &str, target: String, detail: Option<String>) -> anyhow::Result<()> {
        let login = std::env::var("USER").unwrap_or_else(|_| rustix::process::getuid().as_raw().to_string());
        self.trail.record(AuditEvent {
            user: Some(format!("cli:{login}")),
            target: Some(target),
            detail,
            ..AuditEvent::new(action)
        });
        self.trail.flush().await.context("the change was made, but is not in the audit trail")
    }

    pub async fn user(&self, id: &UserId) -> anyhow::Result<Option<User>> {
        Ok(self.store.users(Some(std::slice::from_ref(id))).await?.into_iter().find(|user| user.id == *id))
    }

    /// Replaces a rule set of rules with a file's, or with none.
    pub async fn set(&self, rule_set: RuleSet, action: &str, file: Option<&str>) -> anyhow::Result<()> {
        let text = file.map(super::remote::read_text).transpose()?.unwrap_or_default();
        anyhow::ensure!(file.is_none() || !text.trim().is_empty(), "the file is empty; `clear` removes all rules");
        let refused = || format!("{} is refused, and the earlier rules stay", file.unwrap_or_default());
        rule_set.amend(&*self.store, |_| Ok(text.clone())).await.with_context(refused)?;
        let digest = format!("sha256 {}", &crate::model::user::token_hash(&text)[..16]);
        self.record(action, format!("rules/{}", rule_set.name()), file.map(|_| digest)).await?;
        self.announce();
        Ok(())
    }

    pub fn announce(&self) {
        eprintln!("Stored in {}. Every node on it follows within 2 s.", self.place);
    }

    pub async fn show(&self, rule_set: RuleSet) -> anyhow::Result<()> {
        match rule_set.read(&*self.store).await?.trim_end() {
            "" => eprintln!("There are none in {}.", self.place),
            text => println!("{text}"),
        }
        Ok(())
    }

    /// `columns` are the fields that a table shows.
    pub fn list(&self, columns: &[&str], rows: impl Iterator<Item = serde_json::Value>) {
        if self.json {
            return rows.for_each(|row| println!("{row}"));
        }
        let cell = |row: &serde_json::Value, name: &str| match row[name].as_array() {
            Some(list) => list.iter().filter_map(|item| item.as_str()).collect::<Vec<_>>().join(","),
            None => super::remote::field(row, &[name]),
        };
        let head: Vec<_> = columns.iter().map(|name| name.to_uppercase()).collect();
        let rows = rows.map(|row| columns.iter().map(|name| cell(&row, name)).collect());
        super::remote::print_table(&head.iter().map(String::as_str).collect::<Vec<_>>(), rows);
    }
}
