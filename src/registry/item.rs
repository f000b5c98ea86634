//! An entry of the registry, of whichever kind.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::replicated_table::Replicated;
use crate::{
    access::{Protected, Target},
    model::{
        Timestamp,
        agent::Profile,
        catalog::{Key, Kind, Service, Skill},
        json,
    },
};

#[derive(Clone)]
pub enum Item {
    Agent(Arc<Profile>),
    Service(Arc<Service>),
    Skill(Arc<Skill>),
}

impl Protected for Item {
    fn target(&self) -> Target<'_> {
        match self {
            Self::Agent(profile) => profile.target(),
            Self::Service(service) => service.target(),
            Self::Skill(skill) => skill.target(),
        }
    }
}

impl Item {
    /// As the store has it, for a program that is not a node.
    pub async fn stored(store: &dyn crate::store::Store, Key { kind, id }: &Key) -> crate::model::Result<Option<Self>> {
        let record = async |kind| crate::model::Result::Ok(store.records(kind, &[id.to_string()]).await?.pop());
        Ok(match kind {
            Kind::Agent => {
                store.profiles(Vec::from_iter(id.parse()).as_slice()).await?.pop().map(|it| Self::Agent(it.into()))
            }
            Kind::Skill => {
                record(Skill::KIND).await?.map(|it| json::parse(&it.json, Skill::KIND)).transpose()?.map(Self::Skill)
            }
            _ => record(Service::KIND)
                .await?
                .map(|it| json::parse(&it.json, Service::KIND))
                .transpose()?
                .map(Self::Service),
        })
    }

    pub fn key(&self) -> Key {
        let Target { kind, id, .. } = self.target();
        Key::new(kind, id)
    }

    /// Tells it from an earlier entry with the same id.
    pub fn uid(&self) -> Uuid {
        match self {
            Self::Agent(profile) => {
                let digest = Sha256::digest(profile.key().to_string());
                uuid::Builder::from_random_bytes(std::array::from_fn(|index| digest[index])).into_uuid()
            }
            Self::Service(service) => service.label.uid,
            Self::Skill(skill) => skill.label.uid,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Agent(profile) => &profile.agent.name,
            Self::Service(service) => service.name(),
            Self::Skill(skill) => skill.name(),
        }
    }

    pub fn description(&self) -> &str {
        match self {
            Self::Agent(profile) => profile.agent.description.as_deref().unwrap_or_default(),
            Self::Service(service) => service.label.description.as_deref().unwrap_or_default(),
            Self::Skill(skill) => skill.description(),
        }
    }

    pub fn credentials(&self) -> Option<&crate::model::credentials::Sealed> {
        match self {
            Self::Agent(profile) => profile.agent.credentials.as_deref(),
            Self::Service(service) => service.credentials.as_deref(),
            Self::Skill(_) => None,
        }
    }

    /// When it was created, and last written.
    pub fn times(&self) -> [Timestamp; 2] {
        match self {
            Self::Agent(profile) => [profile.created_at, profile.started_at],
            Self::Service(service) => [service.label.created_at, service.label.updated_at],
            Self::Skill(skill) => [skill.label.created_at, skill.label.updated_at],
        }
    }

    /// Whether it was added as one of the `services`.
    pub fn is_service(&self) -> bool {
        match self {
            Self::Agent(profile) => profile.agent.is_remote(),
            Self::Service(_) => true,
            Self::Skill(_) => false,
        }
    }
}
