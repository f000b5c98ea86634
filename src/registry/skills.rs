//! Skills and their revisions. A revision's ZIP is stored before the skill names it, and deleted after.

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Registry, replicated_table::Replicated, taken};
use crate::{
    access::{Action, Protected, Target},
    mesh::Method,
    model::{
        Code, Error, Result, Timestamp,
        archive::Archive,
        catalog::{Kind, Revision, Skill, check_slug},
        excerpt, limits,
        user::Identity,
    },
};

/// A ZIP that has been checked, and the revision that it would be.
pub struct Upload {
    pub revision: Revision,
    zip: Vec<u8>,
}

fn blob(revision: &Revision) -> String {
    format!("skill/{}", revision.uid)
}

impl Replicated for Skill {
    const KIND: &str = "skill";
    const METHOD: Method = Method::Skills;

    fn owned_as(&self) -> Option<Target<'_>> {
        Some(self.target())
    }

    fn blob_bytes(&self) -> usize {
        self.revisions.iter().map(|revision| revision.bytes).sum()
    }
}

impl Skill {
    /// The revision with this id, or else the default one.
    pub fn choose(&self, id: Option<&str>) -> Result<&Revision> {
        let id = id.or(self.default_revision.as_deref());
        id.and_then(|id| self.revision(id)).ok_or_else(|| {
            let which = id.map(|id| format!(" `{}`", excerpt(id, 64))).unwrap_or_default();
            Code::NotFound.because(format!("skill `{}` has no revision{which}", self.label.id))
        })
    }

    fn add(&mut self, revision: &Revision) -> Result<()> {
        if self.revision(&revision.id).is_some() {
            return Err(Code::AlreadyExists.because(format!("revision `{}` exists, and cannot change", revision.id)));
        }
        if self.revisions.len() >= limits::SKILL_REVISIONS {
            return Err(Code::TooLarge.because(format!("a skill has at most {} revisions", limits::SKILL_REVISIONS)));
        }
        self.revisions.push(revision.clone());
        self.default_revision = Some(revision.id.clone());
        Ok(())
    }
}

impl Registry {
    /// Runs `work` on a ZIP, off the routing threads.
    pub async fn unpack<T: Send + 'static>(
        &self,
        zip: Vec<u8>,
        work: impl FnOnce(&mut Archive) -> Result<T> + Send + 'static,
    ) -> Result<(T, Vec<u8>)> {
        let turn = self.unpacking.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            let (outcome, _turn) = (work(&mut Archive::open(&zip)?)?, turn);
            Ok((outcome, zip))
        });
        done.await.map_err(|_| Error::unavailable("internal error"))?
    }

    pub async fn check_upload(&self, id: Option<String>, zip: Vec<u8>) -> Result<Upload> {
        id.iter().try_for_each(|id| check_slug(id, "skillRevisionId"))?;
        let ((frontmatter, folder), zip) =
            self.unpack(zip, |archive| Ok((archive.validate()?, archive.folder.clone()))).await?;
        let warning =
            "SKILL.md is inside a folder, where Google ADK's loader does not look; for that, push the folder itself";
        let misnamed = folder.as_ref().filter(|folder| **folder != frontmatter.name).map(|folder| {
            format!("its folder, `{}`, should have its name, `{}`", excerpt(folder, 100), frontmatter.name)
        });
        let (uid, warnings) =
            (Uuid::new_v4(), folder.map(|_| warning.to_owned()).into_iter().chain(misnamed).collect());
        let revision = Revision {
            id: id.unwrap_or_else(|| format!("r{}", &uid.simple().to_string()[..11])),
            uid,
            sha256: hex::encode(Sha256::digest(&zip)),
            bytes: zip.len(),
            frontmatter,
            warnings,
            created_at: Timestamp::now(),
        };
        Ok(Upload { revision, zip })
    }

    pub async fn add_skill(&self, who: &Identity, skill: Skill, first: Option<Upload>) -> Result<Skill> {
        let id = &skill.label.id;
        check_slug(id, "skillId")?;
        self.access.check(who, Action::Register, &skill)?;
        self.write_skill(id, first, |stored| stored.map_or_else(|| Ok(skill.clone()), |_| Err(taken(id)))).await
    }

    /// Changes a skill, and adds a revision, which becomes the default.
    pub async fn change_skill(
        &self,
        who: &Identity,
        id: &str,
        upload: Option<Upload>,
        change: impl Fn(&mut Skill) -> Result<()> + Sync,
    ) -> Result<Skill> {
        self.write_skill(id, upload, |stored| {
            let before = self.own_skill(who, id, stored)?;
            let mut skill = before.clone();
            skill.label.updated_at = Timestamp::now();
            change(&mut skill)?;
            self.access.check_change(who, &before, &skill).map(|()| skill)
        })
        .await
    }

    pub async fn remove_revision(&self, who: &Identity, id: &str, revision: &str) -> Result<()> {
        let mut removed = Vec::new();
        let remove = |stored| {
            let mut skill = self.own_skill(who, id, stored)?;
            removed = vec![blob(skill.choose(Some(revision))?)];
            skill.revisions.retain(|other| other.id != revision);
            if skill.default_revision.take_if(|default| default == revision).is_some() {
                skill.default_revision = skill.revisions.last().map(|latest| latest.id.clone());
            }
            Ok(Some(skill))
        };
        self.skills.change(id, remove).await?;
        self.store.delete_blobs(&removed).await
    }

    /// Without `force`, only one that has no revisions.
    pub async fn remove_skill(&self, who: &Identity, id: &str, force: bool) -> Result<()> {
        let mut removed = Vec::new();
        let remove = |stored| {
            removed = self.own_skill(who, id, stored)?.revisions.iter().map(blob).collect();
            if force || removed.is_empty() {
                Ok(None)
            } else {
                Err(Error::field("force", "is needed, as it has revisions"))
            }
        };
        self.skills.change(id, remove).await?;
        self.store.delete_blobs(&removed).await
    }

    pub async fn download(&self, who: &Identity, skill: &Skill, revision: &Revision) -> Result<Vec<u8>> {
        self.access.check(who, Action::Call, skill)?;
        if !skill.state.is_served() && !self.access.allows(Some(who), Action::Manage, skill) {
            return Err(Code::Forbidden.because(format!("skill `{}` is {}", skill.label.id, skill.state.word())));
        }
        let found = self.store.blobs(&[blob(revision)]).await?.pop();
        found.map(|(_, zip)| zip).ok_or_else(|| Code::NotFound.because("the revision has been deleted"))
    }

    fn own_skill(&self, who: &Identity, id: &str, stored: Option<Skill>) -> Result<Skill> {
        let skill = stored.ok_or_else(|| Kind::Skill.unknown(id))?;
        self.access.check(who, Action::Manage, &skill).map(|()| skill)
    }

    async fn write_skill(
        &self,
        id: &str,
        upload: Option<Upload>,
        make: impl Fn(Option<Skill>) -> Result<Skill> + Sync,
    ) -> Result<Skill> {
        let (revision, zip) = upload.map(|upload| (upload.revision, upload.zip)).unzip();
        let make = |stored| {
            let mut skill = make(stored)?;
            revision.iter().try_for_each(|revision| skill.add(revision)).map(|()| Some(skill))
        };
        let blobs = Vec::from_iter(revision.as_ref().map(blob));
        if let Some(zip) = zip {
            // What is going to be refused is not stored first.
            let expected = make(self.skills.get(id).map(std::sync::Arc::unwrap_or_clone))?;
            let _room = expected.map(|skill| self.skills.reserve(&skill)).transpose()?;
            self.store.put_blobs(vec![(blobs[0].clone(), zip)]).await?;
        }
        let outcome = self.skills.change(id, make).await;
        // After `unavailable`, the skill may name the ZIP after all.
        if outcome.as_ref().is_err_and(|error| error.code != Code::Unavailable) && !blobs.is_empty() {
            _ = self.store.delete_blobs(&blobs).await;
        }
        outcome?.ok_or_else(|| Kind::Skill.unknown(id))
    }
}
