//! Profiles.

use async_trait::async_trait;
use rusqlite::{Row, params};

use super::{SqliteStore, decoded, list, number, parsed};
use crate::{
    model::{AgentId, Result, Timestamp, agent::Profile, json},
    store::Profiles,
};

fn profile(row: &Row) -> rusqlite::Result<Profile> {
    Ok(Profile {
        agent: decoded(row)?,
        owner: parsed(row, 1)?,
        generation: number(row, 2)?,
        incarnation: number(row, 3)?,
        created_at: Timestamp(row.get(4)?),
        started_at: Timestamp(row.get(5)?),
        omitted_bytes: 0,
    })
}

#[async_trait]
impl Profiles for SqliteStore {
    async fn claim_profiles(&self, profiles: &[Profile]) -> Result<Vec<Profile>> {
        let sql = "INSERT INTO agents VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
            ON CONFLICT DO UPDATE SET generation = ?3, json = ?5, started_at = ?7 WHERE owner = ?2 AND generation < ?3";
        let ids: Vec<_> = profiles.iter().map(|profile| profile.id().clone()).collect();
        let profiles = profiles.to_vec();
        self.run(move |db| {
            profiles.iter().try_for_each(
                |Profile { agent, owner, generation, incarnation, created_at, started_at, .. }| {
                    let (generation, incarnation) = (*generation as i64, *incarnation as i64);
                    db.change(
                        sql,
                        params![
                            agent.id.as_str(),
                            owner.as_str(),
                            generation,
                            incarnation,
                            json::encode(agent),
                            created_at.0,
                            started_at.0
                        ],
                    )
                    .map(drop)
                },
            )
        })
        .await?;
        self.profiles(&ids).await
    }

    async fn profiles_after(&self, after: Option<&AgentId>, limit: usize) -> Result<Vec<Profile>> {
        let sql = "SELECT json, owner, generation, incarnation, created_at, started_at FROM agents
            WHERE id > ? ORDER BY id LIMIT ?";
        let after = after.map_or_else(String::new, AgentId::to_string);
        self.run(move |db| db.rows(sql, params![after, limit as i64], profile)).await
    }

    async fn profiles(&self, ids: &[AgentId]) -> Result<Vec<Profile>> {
        let sql = "SELECT json, owner, generation, incarnation, created_at, started_at FROM agents
            WHERE id IN (SELECT value FROM json_each(?))";
        let ids = list(ids);
        self.run(move |db| db.rows(sql, [ids], profile)).await
    }

    async fn remove_profiles(&self, profiles: &[(AgentId, u64)]) -> Result<()> {
        let (sql, profiles) = ("DELETE FROM agents WHERE id = ? AND generation <= ?", profiles.to_vec());
        self.run(move |db| {
            profiles
                .iter()
                .try_for_each(|(id, generation)| db.change(sql, params![id.as_str(), *generation as i64]).map(drop))
        })
        .await
    }
}
