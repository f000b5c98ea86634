//! Users. Here every token is one that the router made, so only hashes are stored.

use async_trait::async_trait;
use rusqlite::params;

use super::{SqliteStore, parsed};
use crate::{
    model::{Result, Timestamp, user::User},
    store::Users,
};

#[async_trait]
impl Users for SqliteStore {
    async fn users_with_token(&self, _token: &str, hash: &str) -> Result<Vec<User>> {
        let hash = hash.to_owned();
        self.run(move |db| {
            db.rows(
                "SELECT id, name, email, active, admin FROM users JOIN tokens ON user = id WHERE hash = ?",
                [hash],
                |row| {
                    Ok(User {
                        id: parsed(row, 0)?,
                        name: row.get(1)?,
                        email: row.get(2)?,
                        active: row.get(3)?,
                        admin: row.get(4)?,
                    })
                },
            )
        })
        .await
    }

    async fn add_user(&self, user: &User, token_hash: &str) -> Result<bool> {
        let (User { id, name, email, active, admin }, hash) = (user.clone(), token_hash.to_owned());
        self.run(move |db| {
            Ok(db.change(
                "INSERT OR IGNORE INTO users VALUES (?, ?, ?, ?, ?)",
                params![id.as_str(), name, email, active, admin],
            )? && db
                .change("INSERT INTO tokens VALUES (?, ?, ?)", params![hash, id.as_str(), Timestamp::now().0])?)
        })
        .await
    }
}
