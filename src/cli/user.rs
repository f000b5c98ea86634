//! `a2a-router user`.

use anyhow::{bail, ensure};
use clap::{Args, Subcommand};
use serde_json::json;

use super::admin::{Admin, Place, later};
use crate::model::{
    Timestamp, UserId,
    user::{self, ISSUED, Token, UserChange, has_passed},
};

#[derive(Args)]
pub struct User {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    place: Place,
}

#[derive(Subcommand)]
enum Action {
    /// Adds a user, and prints its token. Only a hash is stored, so the token is shown just this once
    #[command(visible_alias = "create")]
    Add {
        id: UserId,
        /// The user's name
        #[arg(long)]
        name: Option<String>,
        /// The user's e-mail address
        #[arg(long)]
        email: Option<String>,
        /// Lets it read all content and the audit trail, and stop or remove any agent
        #[arg(long)]
        admin: bool,
        /// For policies, with commas between them
        #[arg(long, alias = "group", value_delimiter = ',')]
        groups: Vec<String>,
        /// When the user expires: 30d, or 2027-06-30
        #[arg(long, value_parser = later)]
        expires: Option<Timestamp>,
    },
    /// Lists the users
    List,
    /// Changes a user's role or groups. Its sockets are closed, so that they reconnect with the new ones
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Set {
        id: UserId,
        #[arg(long, group = "change")]
        admin: Option<bool>,
        /// All of them, with commas between; "" for none
        #[arg(long, alias = "group", value_delimiter = ',', group = "change")]
        groups: Option<Vec<String>>,
    },
    /// Sets when a user expires
    Expire {
        id: UserId,
        /// 30d, or 2027-06-30 [default: now]
        #[arg(value_parser = later)]
        when: Option<Timestamp>,
    },
    /// Deactivates a user, and so all its tokens. It works for an issuer's user too, as oidc:ISSUER:SUBJECT
    #[command(visible_alias = "deactivate")]
    Revoke { id: UserId },
    /// Undoes `revoke` and `expire`
    #[command(visible_alias = "activate")]
    Restore { id: UserId },
}

fn named(groups: Vec<String>) -> Vec<String> {
    groups.iter().map(|group| group.trim().to_owned()).filter(|group| !group.is_empty()).collect()
}

impl User {
    pub async fn run(self) -> anyhow::Result<()> {
        let store = self.place.open().await?;
        match self.action {
            Action::Add { id, name, email, admin, groups, expires } => {
                ensure!(
                    !id.as_str().starts_with(ISSUED),
                    "an id that begins with `{ISSUED}` is an issuer's; use `user set`"
                );
                ensure!(!id.as_str().starts_with("cli:"), "in the audit trail, `cli:` stands for this command line");
                ensure!(!has_passed(expires), "--expires is in the past");
                let ((token, stored), groups) = (Token::generate(None, None), named(groups));
                let user = user::User {
                    name,
                    email,
                    admin,
                    groups,
                    expires_at: expires,
                    tokens: vec![stored],
                    ..user::User::new(id)
                };
                ensure!(
                    store.store.add_user(&user).await?,
                    "user `{}` exists already; `token create` gives it another token",
                    user.id
                );
                eprintln!("Added `{}` to {}.", user.id, store.place);
                super::token::reveal(&store, &user.id, &token, &user.tokens[0]);
                store
                    .record(
                        "user.add",
                        format!("users/{}", user.id),
                        Some(format!("admin {admin}, groups {:?}", user.groups)),
                    )
                    .await
            }
            Action::List => {
                let mut users = store.store.users(None).await?;
                users.sort_by(|one, other| one.id.cmp(&other.id));
                store.list(&["id", "state", "admin", "groups", "tokens", "expires", "name"], users.iter().map(row));
                Ok(())
            }
            Action::Set { id, admin, groups } => {
                let changes = admin.map(UserChange::Admin).into_iter().chain(groups.map(named).map(UserChange::Groups));
                change(&store, "user.set", &id, changes.collect()).await
            }
            Action::Expire { id, when } => {
                change(&store, "user.expire", &id, vec![UserChange::Expiry(Some(when.unwrap_or_else(Timestamp::now)))])
                    .await
            }
            Action::Revoke { id } => change(&store, "user.revoke", &id, vec![UserChange::Active(false)]).await,
            Action::Restore { id } => {
                change(&store, "user.restore", &id, vec![UserChange::Active(true), UserChange::Expiry(None)]).await
            }
        }
    }
}

fn row(user: &user::User) -> serde_json::Value {
    let state = if user.may_sign_in() {
        "active"
    } else if user.active {
        "expired"
    } else {
        "revoked"
    };
    let tokens = user.tokens.iter().filter(|token| !has_passed(token.expires_at)).count();
    json!({
        "id": user.id, "state": state, "admin": user.admin, "groups": user.groups, "tokens": tokens,
        "expires": user.expires_at, "name": user.name, "email": user.email,
    })
}

async fn change(admin: &Admin, action: &str, id: &UserId, changes: Vec<UserChange>) -> anyhow::Result<()> {
    if id.as_str().starts_with(ISSUED) {
        // An issuer's user is stored only once there is something to say of it.
        admin.store.add_user(&user::User::new(id.clone())).await?;
    }
    let mut details = Vec::new();
    for change in changes {
        details.extend(match &change {
            UserChange::Admin(admin) => Some(format!("admin {admin}")),
            UserChange::Groups(groups) => Some(format!("groups {groups:?}")),
            UserChange::Expiry(Some(time)) => Some(format!("expires {time}")),
            _ => None,
        });
        if !admin.store.change_user(id, change).await? {
            bail!("there is no user `{id}`");
        }
    }
    eprintln!("Changed `{id}`. Open sockets and streams follow within 30 s.");
    admin.record(action, format!("users/{id}"), (!details.is_empty()).then(|| details.join(", "))).await
}
