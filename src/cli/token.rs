//! `a2a-router token`.

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::json;

use super::admin::{Admin, Place, later};
use crate::model::{
    Timestamp, UserId,
    user::{self, ISSUED, UserChange, has_passed},
};

#[derive(Args)]
pub struct Token {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    place: Place,
}

#[derive(Subcommand)]
enum Action {
    /// Gives a user another token, and prints it. Only a hash is stored, so it is shown just this once
    #[command(visible_alias = "add")]
    Create {
        user: UserId,
        /// What it is for
        #[arg(long)]
        name: Option<String>,
        /// When it expires: 30d, or 2027-06-30
        #[arg(long, value_parser = later)]
        expires: Option<Timestamp>,
    },
    /// Lists the tokens' ids, of one user or of all
    List { user: Option<UserId> },
    /// Sets when a token expires
    Expire {
        /// As `token list` gives it
        id: String,
        /// 30d, or 2027-06-30 [default: now]
        #[arg(value_parser = later)]
        when: Option<Timestamp>,
    },
    /// Ends a token now, and for good
    Revoke {
        /// As `token list` gives it
        id: String,
    },
}

pub fn reveal(admin: &Admin, user: &UserId, token: &str, stored: &user::Token) {
    eprintln!("Keep the token, which cannot be shown again. Its id is {}.", stored.id());
    println!(
        "{}",
        if admin.json {
            json!({"user": user, "id": stored.id(), "token": token}).to_string()
        } else {
            token.to_owned()
        }
    );
}

impl Token {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.place.open().await?;
        match self.action {
            Action::Create { user, name, expires } => {
                ensure!(!user.as_str().starts_with(ISSUED), "`{user}` gets its tokens from its issuer");
                let (token, stored) = user::Token::generate(name, expires);
                ensure!(
                    admin.store.change_user(&user, UserChange::Token(stored.clone())).await?,
                    "there is no user `{user}`"
                );
                reveal(&admin, &user, &token, &stored);
                admin.record("token.create", format!("users/{user}"), Some(format!("token {}", stored.id()))).await
            }
            Action::List { user } => {
                let users = match user {
                    Some(id) => vec![admin.user(&id).await?.with_context(|| format!("there is no user `{id}`"))?],
                    None => admin.store.users(None).await?,
                };
                let rows = users.iter().flat_map(|user| user.tokens.iter().map(move |token| row(user, token)));
                admin.list(&["id", "user", "state", "stored", "created", "expires", "name"], rows);
                Ok(())
            }
            Action::Expire { id, when } => end(&admin, "token.expire", &id, when.unwrap_or_else(Timestamp::now)).await,
            Action::Revoke { id } => end(&admin, "token.revoke", &id, Timestamp::now()).await,
        }
    }
}

fn row(user: &user::User, token: &user::Token) -> serde_json::Value {
    let state = if has_passed(token.expires_at) {
        "ended"
    } else if user.may_sign_in() {
        "active"
    } else {
        "user inactive"
    };
    json!({
        "id": token.id(), "user": user.id, "state": state, "stored": if token.plain { "plain" } else { "hashed" },
        "created": token.created_at, "expires": token.expires_at, "name": token.name,
    })
}

async fn end(admin: &Admin, action: &str, id: &str, when: Timestamp) -> anyhow::Result<()> {
    let users = admin.store.users(None).await?;
    let tokens = users.iter().flat_map(|user| user.tokens.iter().map(move |token| (&user.id, token)));
    // What was given is not quoted, since it may be the token itself.
    let found: Vec<_> = tokens.filter(|(_, token)| token.id() == id || token.hash == user::token_hash(id)).collect();
    ensure!(!found.is_empty(), "no token has that id; see `a2a-router token list`");
    for (user, token) in found {
        if has_passed(token.expires_at) && !has_passed(Some(when)) {
            bail!("token {} has ended, and cannot be brought back; create another", token.id());
        }
        let when = token.expires_at.filter(|ended| has_passed(Some(*ended))).unwrap_or(when);
        admin
            .store
            .change_user(user, UserChange::Token(user::Token { expires_at: Some(when), ..token.clone() }))
            .await?;
        eprintln!("Token {} of `{user}` ends at {when}. Open sockets and streams follow within 30 s.", token.id());
        admin.record(action, format!("users/{user}"), Some(format!("token {}, ends {when}", token.id()))).await?;
    }
    Ok(())
}
