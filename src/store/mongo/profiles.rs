//! Profiles: one document for each agent, with its id as `_id`.

use async_trait::async_trait;
use bson::{doc, rawdoc};
use futures_util::TryStreamExt;

use super::{MongoStore, any_of, find_all};
use crate::{
    model::{AgentId, Result, agent::Profile},
    store::Profiles,
};

#[async_trait]
impl Profiles for MongoStore {
    async fn claim_profiles(&self, profiles: &[Profile]) -> Result<Vec<Profile>> {
        let ids: Vec<_> = profiles.iter().map(|profile| profile.id().clone()).collect();
        let profiles = profiles.to_vec();
        self.run(|db| async move {
            // Where the filter refuses a stored profile, the upsert collides with its `_id`.
            let claim = |profile: &Profile| {
                let generation = profile.generation as i64;
                Ok(rawdoc! {
                    "q": {"_id": profile.id().as_str(), "owner": profile.owner.as_str(), "generation": {"$lt": generation}},
                    "u": {
                        "$set": {
                            "agent": bson::serialize_to_raw_document_buf(&profile.agent)?,
                            "generation": generation,
                            "startedAt": profile.started_at.to_string(),
                        },
                        "$setOnInsert": {
                            "incarnation": profile.incarnation as i64,
                            "createdAt": profile.created_at.to_string(),
                        },
                    },
                    "upsert": true,
                })
            };
            db.write_each("update", &db.agents, profiles.iter().map(claim).collect::<bson::error::Result<_>>()?).await
        })
        .await?;
        self.profiles(&ids).await
    }

    async fn profiles_after(&self, after: Option<&AgentId>, limit: usize) -> Result<Vec<Profile>> {
        let filter = doc! {"_id": {"$gt": after.map_or("", AgentId::as_str)}, "incarnation": {"$exists": true}};
        self.run(|db| async move {
            let agents = db.agents.clone_with_type();
            agents
                .find(filter)
                .sort(doc! {"_id": 1})
                .limit(limit as i64)
                .batch_size(limit as u32)
                .await?
                .try_collect()
                .await
        })
        .await
    }

    async fn profiles(&self, ids: &[AgentId]) -> Result<Vec<Profile>> {
        let filter = doc! {"_id": any_of(ids), "incarnation": {"$exists": true}};
        self.run(|db| async move { find_all(&db.agents, filter).await }).await
    }

    async fn remove_profiles(&self, profiles: &[(AgentId, u64)]) -> Result<()> {
        let each = profiles
            .iter()
            .map(|(id, generation)| doc! {"_id": id.as_str(), "generation": {"$lte": *generation as i64}});
        let ids: Vec<_> = profiles.iter().map(|(id, _)| id).collect();
        let filter = doc! {"_id": any_of(&ids), "$or": each.collect::<Vec<_>>()};
        self.run(|db| async move {
            db.agents.delete_many(filter).hint(mongodb::options::Hint::Keys(doc! {"_id": 1})).await.map(drop)
        })
        .await
    }
}
