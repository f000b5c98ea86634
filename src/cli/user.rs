//! `a2a-router user`.

use clap::Subcommand;

use crate::{
    access,
    model::{UserId, user},
    node::StoreSettings,
};

#[derive(Subcommand)]
pub enum User {
    /// Adds a user, and prints its token. Only a hash is stored, so the token is shown just this once
    Add {
        /// The user's id
        id: UserId,
        /// The user's name
        #[arg(long)]
        name: Option<String>,
        /// The user's e-mail address
        #[arg(long)]
        email: Option<String>,
        /// Lets it read all content, and stop or remove any agent
        #[arg(long)]
        admin: bool,
        #[command(flatten)]
        store: StoreSettings,
    },
}

impl User {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self::Add { id, name, email, admin, store } = self;
        let user = user::User { id, name, email, active: true, admin };
        let token = access::add_user(&*store.open().await?, &user).await?;
        eprintln!("Added `{}`. Keep its token, which cannot be shown again:", user.id);
        println!("{token}");
        Ok(())
    }
}
