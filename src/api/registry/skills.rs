//! `skills` and their `revisions`.

use std::sync::Arc;

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Answer, RegistryRequest, add,
    lists::{Listing, bad_token},
    patch::{Mask, Naming},
    views::{self, Operation, Resource, SkillRevision},
};
use crate::{
    access::Action,
    api::openapi::{Described, Nothing, Routes},
    model::{
        Error, Result, Timestamp,
        catalog::{Kind, Label, Skill, SkillState},
    },
    registry::{Item, Upload},
};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SkillInput {
    #[serde(flatten)]
    naming: Naming,
    /// Active by default. Others can download only one that is active or deprecated.
    target_state: Option<SkillState>,
    /// A revision's name or id.
    default_revision: Option<String>,
    /// Only when it is created.
    initial_revision: Option<RevisionInput>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RevisionInput {
    archive_upload_source: ArchiveUpload,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ArchiveUpload {
    /// The ZIP, in base64.
    archive_content: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Creation {
    /// By default, the name in its SKILL.md.
    #[serde(alias = "skill_id")]
    skill_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Revising {
    #[serde(alias = "skill_revision_id")]
    skill_revision_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Form {
    /// With `media`, the answer is the ZIP.
    alt: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Deletion {
    /// Needed for a skill that has revisions.
    force: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RevisionPage {
    skill_revisions: Vec<SkillRevision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_page_token: Option<String>,
}

enum OrZip<T> {
    View(T),
    /// With the file's name, which is a slug.
    Zip(String, Vec<u8>),
}

impl<T: Answer> Answer for OrZip<T> {
    fn respond(self) -> Response {
        match self {
            Self::View(view) => view.respond(),
            Self::Zip(name, zip) => {
                let saved = (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.zip\""));
                ([(header::CONTENT_TYPE, "application/zip".to_owned()), saved], zip).into_response()
            }
        }
    }

    fn describe(operation: Described) {
        T::describe(operation.gives_as::<String>("application/zip"));
    }
}

pub(super) fn routes(routes: &mut Routes) {
    add(routes, "POST skills", "Adds a skill", create);
    add(routes, "GET skills/{id}", "Gets a skill, or the ZIP of its default revision", get);
    add(routes, "PATCH skills/{id}", "Changes a skill", patch);
    add(
        routes,
        "DELETE skills/{id}",
        "Removes a skill",
        async |call: RegistryRequest, Deletion { force }, _: Nothing| {
            call.registry().remove_skill(&call.who, &call.id, force == Some(true)).await?;
            call.audit_skill("skill.remove", &call.id);
            Ok(call.done(Resource::Empty {}))
        },
    );
    add(routes, "POST skills/{id}/revisions", "Adds a revision, which becomes the default", revise);
    add(routes, "GET skills/{id}/revisions", "Lists a skill's revisions, newest first", list_revisions);
    add(routes, "GET skills/{id}/revisions/{revision}", "Gets a revision, or its ZIP", get_revision);
    add(
        routes,
        "DELETE skills/{id}/revisions/{revision}",
        "Removes a revision",
        async |call: RegistryRequest, _: Nothing, _: Nothing| {
            call.registry().remove_revision(&call.who, &call.id, &call.revision).await?;
            call.audit_skill("skill.change", &call.id);
            Ok(call.done(Resource::Empty {}))
        },
    );
}

impl RegistryRequest {
    pub fn stored_skill(&self, id: &str) -> Result<Arc<Skill>> {
        match self.registry().find(&self.who, Action::Find, Kind::Skill, id)? {
            Item::Skill(skill) => Ok(skill),
            _ => Err(Kind::Skill.unknown(id)),
        }
    }

    fn audit_skill(&self, action: &str, id: &str) {
        self.audit(action, &crate::model::catalog::Key::new(Kind::Skill, id));
    }

    async fn upload(&self, id: Option<String>, given: RevisionInput) -> Result<Upload> {
        let zip = crate::model::text::from_base64(&given.archive_upload_source.archive_content);
        let zip =
            zip.map_err(|fault| Error::field("archiveUploadSource.archiveContent", format!("is not base64: {fault}")))?;
        self.registry().check_upload(id, zip).await
    }

    async fn zip<T>(&self, skill: &Skill, revision: Option<&str>) -> Result<OrZip<T>> {
        let zip = self.registry().download(&self.who, skill, skill.choose(revision)?).await?;
        Ok(OrZip::Zip(skill.label.id.clone(), zip))
    }
}

async fn create(call: RegistryRequest, Creation { skill_id }: Creation, given: SkillInput) -> Result<Operation> {
    let first = match given.initial_revision {
        Some(revision) => Some(call.upload(None, revision).await?),
        None => None,
    };
    let id = skill_id.or_else(|| Some(first.as_ref()?.revision.frontmatter.name.clone()));
    let mut label = Label::new(&id.ok_or_else(|| Error::field("skillId", "is missing"))?, &call.who.user);
    given.naming.label(&Mask::default(), &mut label)?;
    let state = given.target_state.unwrap_or(SkillState::Active);
    let skill = Skill { label, state, default_revision: None, revisions: Vec::new() };
    let skill = call.registry().add_skill(&call.who, skill, first).await?;
    call.audit_skill("skill.create", &skill.label.id);
    Ok(call.done(Resource::Skill(call.skill(&skill.into()))))
}

async fn get(call: RegistryRequest, Form { alt }: Form, _: Nothing) -> Result<OrZip<views::Skill>> {
    let skill = call.stored_skill(&call.id)?;
    if alt.as_deref() == Some("media") { call.zip(&skill, None).await } else { Ok(OrZip::View(call.skill(&skill))) }
}

async fn patch(call: RegistryRequest, mask: Mask, given: SkillInput) -> Result<Operation> {
    mask.check(&[&Naming::FIELDS[..], &["targetState", "defaultRevision"]].concat())?;
    let change = |skill: &mut Skill| {
        given.naming.clone().label(&mask, &mut skill.label)?;
        skill.state = mask.take("targetState", given.target_state).value().unwrap_or(skill.state);
        if let Some(name) = mask.take("defaultRevision", given.default_revision.as_ref()).value() {
            skill.default_revision = Some(skill.choose(name.rsplit('/').next())?.id.clone());
        }
        Ok(())
    };
    let skill = call.registry().change_skill(&call.who, &call.id, None, change).await?;
    call.audit_skill("skill.change", &call.id);
    Ok(call.done(Resource::Skill(call.skill(&skill.into()))))
}

async fn revise(
    call: RegistryRequest,
    Revising { skill_revision_id }: Revising,
    given: RevisionInput,
) -> Result<Operation> {
    call.find(Action::Manage, Kind::Skill)?;
    let upload = call.upload(skill_revision_id, given).await?;
    let skill = call.registry().change_skill(&call.who, &call.id, Some(upload), |_| Ok(())).await?;
    call.audit_skill("skill.revise", &call.id);
    Ok(call.done(Resource::Revision(call.revision(&skill, skill.choose(None)?))))
}

async fn get_revision(call: RegistryRequest, Form { alt }: Form, _: Nothing) -> Result<OrZip<SkillRevision>> {
    let (skill, id) = (call.stored_skill(&call.id)?, Some(&*call.revision));
    match alt.as_deref() {
        Some("media") => call.zip(&skill, id).await,
        _ => Ok(OrZip::View(call.revision(&skill, skill.choose(id)?))),
    }
}

async fn list_revisions(call: RegistryRequest, listing: Listing, _: Nothing) -> Result<RevisionPage> {
    let skill = call.stored_skill(&call.id)?;
    let mut places: Vec<_> =
        skill.revisions.iter().map(|revision| ((revision.created_at, &*revision.id), revision)).collect();
    places.sort_unstable_by_key(|(place, _)| std::cmp::Reverse(*place));
    if let Some(token) = listing.page_token.as_deref().filter(|token| !token.is_empty()) {
        let last = token.split_once('_').and_then(|(time, id)| Some((Timestamp(time.parse().ok()?), id)));
        let last = last.ok_or_else(bad_token)?;
        places.retain(|(place, _)| *place < last);
    }
    let has_more = places.drain(listing.size().min(places.len())..).count() > 0;
    Ok(RevisionPage {
        next_page_token: places.last().filter(|_| has_more).map(|((time, id), _)| format!("{}_{id}", time.0)),
        skill_revisions: places.iter().map(|(_, revision)| call.revision(&skill, revision)).collect(),
    })
}
