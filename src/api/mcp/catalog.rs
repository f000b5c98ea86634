//! The tools that look things up.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ToolRequest;
use crate::{
    api::registry::{self, Found, Ranked},
    model::{Code, Result, advice::Advice, archive::Archive, catalog::Kind, limits, text::decode},
};

const USUAL_RESULTS: usize = 10;

#[derive(Deserialize, JsonSchema)]
pub struct Search {
    /// What is needed, in plain Spanish or English.
    query: String,
    /// By default, all. A tool is of the kind `mcpServer`.
    #[serde(default)]
    kinds: Vec<Kind>,
    /// 10 by default, and at most 100.
    limit: Option<usize>,
}

pub async fn search(
    ToolRequest { api, who, .. }: ToolRequest,
    Search { query, kinds, limit }: Search,
) -> Result<Found> {
    let asked = Ranked { search_string: query, kinds, page_size: limit.or(Some(USUAL_RESULTS)) };
    registry::ranked(registry::RegistryRequest::new(api, who), asked).await
}

#[derive(Deserialize, JsonSchema)]
pub struct Advise {
    /// What is to be done, with its parts.
    project: String,
}

pub async fn advise(call: ToolRequest, Advise { project }: Advise) -> Result<Advice> {
    call.api.services.decision.check_advice(&call.who)?;
    call.api.services.decision.advise(&call.who, project, None).await
}

#[derive(Deserialize, JsonSchema)]
pub struct ReadSkill {
    /// The skill's id, as `search` gives it.
    skill: String,
    /// One of its files. By default, SKILL.md.
    path: Option<String>,
    /// By default, the skill's default revision.
    revision: Option<String>,
}

#[derive(Serialize)]
pub struct SkillFile {
    revision: String,
    path: String,
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<Vec<String>>,
}

pub async fn read_skill(
    ToolRequest { api, who, .. }: ToolRequest,
    ReadSkill { skill, path, revision }: ReadSkill,
) -> Result<SkillFile> {
    let (registry, skill) =
        (api.services.registry.clone(), registry::RegistryRequest::new(api, who.clone()).stored_skill(&skill)?);
    let revision = skill.choose(revision.as_deref())?;
    let (zip, revision) = (registry.download(&who, &skill, revision).await?, revision.id.clone());
    let read = move |archive: &mut Archive| {
        let files = path.is_none().then(|| archive.files.keys().cloned().collect());
        let path = path.map_or_else(|| archive.manifest(), Ok)?;
        let text = decode(&archive.read(&path, limits::SKILL_TEXT_BYTES)?, &path).map_err(|_| {
            Code::UnsupportedContent.because(format!("`{path}` is not text; `a2a-router skill pull` gets it"))
        })?;
        Ok(SkillFile { revision, path, text, files })
    };
    Ok(registry.unpack(zip, read).await?.0)
}
