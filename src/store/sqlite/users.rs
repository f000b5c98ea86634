//! Users. Here every token is one that the router made, so only hashes are stored.

use async_trait::async_trait;
use rusqlite::{Params, Row, params};

use super::{Db, SqliteStore, decoded, list, parsed};
use crate::{
    model::{
        Result, Timestamp, UserId, json,
        user::{Token, User, UserChange},
    },
    store::Users,
};

fn time(row: &Row, column: usize) -> rusqlite::Result<Option<Timestamp>> {
    Ok(row.get::<_, Option<i64>>(column)?.map(Timestamp))
}

fn millis(time: Option<Timestamp>) -> Option<i64> {
    time.map(|time| time.0)
}

impl Db<'_> {
    fn users(self, condition: &str, params: impl Params) -> rusqlite::Result<Vec<User>> {
        let token = |row: &Row| {
            Ok(Token {
                hash: row.get(0)?,
                name: row.get(1)?,
                created_at: time(row, 2)?,
                expires_at: time(row, 3)?,
                plain: false,
            })
        };
        let sql = format!("SELECT groups, id, name, email, active, admin, expires_at FROM users WHERE {condition}");
        self.rows(&sql, params, |row| {
            let (id, tokens) =
                (parsed::<UserId>(row, 1)?, "SELECT hash, name, created_at, expires_at FROM tokens WHERE user = ?");
            Ok(User {
                groups: decoded(row)?,
                name: row.get(2)?,
                email: row.get(3)?,
                active: row.get(4)?,
                admin: row.get(5)?,
                expires_at: time(row, 6)?,
                tokens: self.rows(tokens, [id.as_str()], token)?,
                id,
            })
        })
    }

    fn put_token(self, user: &UserId, token: &Token) -> rusqlite::Result<bool> {
        self.change(
            "REPLACE INTO tokens SELECT ?, id, ?, ?, ? FROM users WHERE id = ?",
            params![token.hash, token.name, millis(token.created_at), millis(token.expires_at), user.as_str()],
        )
    }
}

#[async_trait]
impl Users for SqliteStore {
    async fn users_with_token(&self, _token: &str, hash: &str) -> Result<Vec<User>> {
        let hash = hash.to_owned();
        self.run(move |db| db.users("id = (SELECT user FROM tokens WHERE hash = ?)", [hash])).await
    }

    async fn users(&self, among: Option<&[UserId]>) -> Result<Vec<User>> {
        let among = among.map(list);
        self.run(move |db| match among {
            Some(ids) => db.users("id IN (SELECT value FROM json_each(?))", [ids]),
            None => db.users("true", []),
        })
        .await
    }

    async fn add_user(&self, user: &User) -> Result<bool> {
        let User { id, name, email, active, admin, groups, expires_at, tokens } = user.clone();
        self.run(move |db| {
            let row = params![id.as_str(), name, email, active, admin, json::encode(&groups), millis(expires_at)];
            let added = db.change("INSERT OR IGNORE INTO users VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
            tokens.iter().filter(|_| added).try_for_each(|token| db.put_token(&id, token).map(drop)).map(|()| added)
        })
        .await
    }

    async fn change_user(&self, id: &UserId, change: UserChange) -> Result<bool> {
        let id = id.clone();
        self.run(move |db| {
            let set = |column: &str, value: &dyn rusqlite::ToSql| {
                db.change(&format!("UPDATE users SET {column} = ? WHERE id = ?"), params![value, id.as_str()])
            };
            match change {
                UserChange::Active(active) => set("active", &active),
                UserChange::Admin(admin) => set("admin", &admin),
                UserChange::Groups(groups) => set("groups", &json::encode(&groups)),
                UserChange::Expiry(expiry) => set("expires_at", &millis(expiry)),
                UserChange::Token(token) => db.put_token(&id, &token),
            }
        })
        .await
    }
}
