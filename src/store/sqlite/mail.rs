//! Mailboxes.

use async_trait::async_trait;
use rusqlite::{OptionalExtension, Row, params, types::Value};

use super::{SqliteStore, list, number, parsed};
use crate::{
    model::{
        AgentKey, Result, Timestamp, UserId, json, limits,
        message::{MessageNumber, MessageOutcome, MessageRef, StoredMessage},
    },
    store::{Mail, MessageSelection},
};

#[async_trait]
impl Mail for SqliteStore {
    async fn add_messages(&self, messages: &[&StoredMessage]) -> Result<Vec<bool>> {
        let sql = "INSERT OR IGNORE INTO mail (id, mailbox, sender, accepted_at, key, key_until, frame)
            VALUES (?, ?, ?, ?, ?, ?, ?)";
        let messages: Vec<_> = messages.iter().copied().cloned().collect();
        self.run(move |db| {
            let add = |StoredMessage { id, mailbox, sender, frame, accepted_at, key }: &StoredMessage| {
                let until = key.as_ref().map(|_| (*accepted_at + limits::IDEMPOTENCY_KEY_LIFE).0);
                db.change(
                    sql,
                    params![id.0 as i64, mailbox.to_string(), sender.as_str(), accepted_at.0, key, until, frame],
                )
            };
            messages.iter().map(add).collect()
        })
        .await
    }

    async fn message_with_key(&self, key: &str) -> Result<Option<MessageRef>> {
        let (sql, key) = ("SELECT id, accepted_at FROM mail WHERE key = ?", key.to_owned());
        self.run(move |db| {
            db.row(sql, [key], |row| {
                Ok(MessageRef { number: MessageNumber(number(row, 0)?), accepted_at: Timestamp(row.get(1)?) })
            })
            .optional()
        })
        .await
    }

    async fn messages(
        &self,
        mailbox: &AgentKey,
        skip: &[MessageNumber],
        count: usize,
        bytes: usize,
    ) -> Result<Vec<(MessageNumber, String)>> {
        let sql = "SELECT frame, id FROM mail WHERE mailbox = ? AND id NOT IN (SELECT value FROM json_each(?))
            ORDER BY id LIMIT ?";
        let params = (mailbox.to_string(), json::encode(&skip.iter().map(|id| id.0).collect::<Vec<_>>()), count as i64);
        self.run(move |db| db.page(sql, params, bytes, |row| Ok((MessageNumber(number(row, 1)?), row.get(0)?)))).await
    }

    async fn mailbox_size(&self, mailbox: &AgentKey) -> Result<[u64; 2]> {
        let sql = "SELECT count(*), coalesce(sum(octet_length(frame)), 0) FROM mail WHERE mailbox = ?";
        let mailbox = mailbox.to_string();
        self.run(move |db| db.row(sql, [mailbox], |row| Ok([number(row, 0)?, number(row, 1)?]))).await
    }

    async fn mailboxes(&self, among: &[AgentKey]) -> Result<Vec<AgentKey>> {
        let (sql, among) =
            ("SELECT DISTINCT mailbox FROM mail WHERE mailbox IN (SELECT value FROM json_each(?))", list(among));
        self.run(move |db| db.rows(sql, [among], |row| parsed(row, 0))).await
    }

    async fn mailboxes_after(&self, after: Option<&AgentKey>, limit: usize) -> Result<Vec<AgentKey>> {
        let sql = "SELECT DISTINCT mailbox FROM mail WHERE mailbox > ? ORDER BY mailbox LIMIT ?";
        let params = (after.map(AgentKey::to_string).unwrap_or_default(), limit as i64);
        self.run(move |db| db.rows(sql, params, |row| parsed(row, 0))).await
    }

    async fn mailbox_head(&self, mailbox: &AgentKey) -> Result<Option<MessageNumber>> {
        let (sql, mailbox) = ("SELECT id FROM mail WHERE mailbox = ? ORDER BY id LIMIT 1", mailbox.to_string());
        self.run(move |db| db.row(sql, [mailbox], |row| number(row, 0).map(MessageNumber)).optional()).await
    }

    async fn confirm_messages(&self, messages: &[(&AgentKey, &[MessageNumber])]) -> Result<()> {
        let messages: Vec<_> = messages
            .iter()
            .flat_map(|(mailbox, ids)| ids.iter().map(move |id| (id.0 as i64, mailbox.to_string())))
            .collect();
        self.run(move |db| {
            messages.iter().try_for_each(|(id, mailbox)| {
                if !db.change("DELETE FROM mail WHERE id = ? AND mailbox = ? AND key IS NULL", params![id, mailbox])? {
                    db.change(
                        "UPDATE mail SET mailbox = NULL, frame = NULL WHERE id = ? AND mailbox = ?",
                        params![id, mailbox],
                    )?;
                }
                Ok(())
            })
        })
        .await
    }

    async fn drop_messages(&self, which: MessageSelection<'_>, reason: &str, until: Timestamp) -> Result<()> {
        let (condition, value) = match which {
            MessageSelection::In(mailboxes) => {
                ("mailbox IN (SELECT value FROM json_each(?))", Value::Text(list(mailboxes)))
            }
            MessageSelection::Large(number) => ("mailbox > '' AND id = ?", Value::Integer(number.0 as i64)),
            MessageSelection::AcceptedBefore(time) => ("mailbox > '' AND accepted_at < ?", Value::Integer(time.0)),
        };
        let sql =
            format!("UPDATE mail SET mailbox = NULL, frame = NULL, dropped = ?, keep_until = ? WHERE {condition}");
        let params = (reason.to_owned(), until.0, value);
        self.run(move |db| db.change(&sql, params).map(drop)).await
    }

    async fn message_outcome(&self, id: MessageNumber) -> Result<Option<(UserId, MessageOutcome)>> {
        let sql = "SELECT sender, mailbox IS NOT NULL, dropped FROM mail WHERE id = ?";
        let read = |row: &Row| Ok((parsed(row, 0)?, MessageOutcome::of(row.get(1)?, row.get(2)?)));
        self.run(move |db| db.row(sql, [id.0 as i64], read).optional()).await
    }
}
