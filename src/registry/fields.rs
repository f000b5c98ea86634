//! The fields that a query can name, and an entry's values for them.

use super::Item;
use crate::model::{
    Result,
    a2a::{Binding, Card},
    catalog::Kind,
    query::Term,
    text::fold,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Field {
    Id,
    DisplayName,
    Description,
    SkillId,
    SkillName,
    SkillDescription,
    Tag,
    Example,
    ToolName,
    ToolDescription,
    HeadName,
    HeadDescription,
    Compatibility,
    License,
    Version,
    ProtocolVersion,
    Binding,
    Url,
    State,
    Online,
    Kind,
    Service,
    Created,
    Updated,
}

use Field as F;

/// What a bare word is looked for in.
const KEYWORDS: &[Field] = &[
    F::Id,
    F::DisplayName,
    F::Description,
    F::SkillId,
    F::SkillName,
    F::SkillDescription,
    F::Tag,
    F::Example,
    F::ToolName,
    F::ToolDescription,
    F::HeadName,
    F::HeadDescription,
    F::Compatibility,
    F::License,
];

/// The first of each row's names is the one that an error suggests.
const NAMES: &[(&[&str], &[Field])] = &[
    (&["name", "id", "agentId", "mcpServerId", "endpointId", "skillId"], &[F::Id]),
    (&["displayName"], &[F::DisplayName]),
    (&["description"], &[F::Description]),
    (&["skills"], &[F::SkillId, F::SkillName, F::SkillDescription, F::Tag, F::Example]),
    (&["skills.id"], &[F::SkillId]),
    (&["skills.name"], &[F::SkillName]),
    (&["skills.description"], &[F::SkillDescription]),
    (&["skills.examples"], &[F::Example]),
    (&["tag", "tags", "skills.tags"], &[F::Tag]),
    (&["tools"], &[F::ToolName, F::ToolDescription]),
    (&["tools.name"], &[F::ToolName]),
    (&["tools.description"], &[F::ToolDescription]),
    (&["frontmatter.name"], &[F::HeadName]),
    (&["frontmatter.description"], &[F::HeadDescription]),
    (&["frontmatter.compatibility"], &[F::Compatibility]),
    (&["frontmatter.license"], &[F::License]),
    (&["version"], &[F::Version]),
    (&["protocolVersion", "protocols.protocolVersion"], &[F::ProtocolVersion]),
    (
        &["binding", "interfaces.protocolBinding", "interfaces.transport", "protocols.interfaces.protocolBinding"],
        &[F::Binding],
    ),
    (&["url", "interfaces.url", "protocols.interfaces.url"], &[F::Url]),
    (&["state", "targetState"], &[F::State]),
    (&["online"], &[F::Online]),
    (&["createTime"], &[F::Created]),
    (&["updateTime"], &[F::Updated]),
];

/// The fields that a term is about, and its value in the form in which they are indexed.
pub fn resolve(term: &Term) -> Result<(&'static [Field], String)> {
    let Some(name) = &term.field else { return Ok((KEYWORDS, fold(&term.value))) };
    let spelled = name.replace('_', "");
    let row = NAMES.iter().find(|(names, _)| names.iter().any(|known| known.eq_ignore_ascii_case(&spelled)));
    let (_, fields) = row.ok_or_else(|| {
        let known = NAMES.iter().map(|(names, _)| names[0]).collect::<Vec<_>>().join(", ");
        term.place.fault(format!("there is no field `{name}`; there are {known}"))
    })?;
    let value = match (fields[0], &*term.value) {
        (F::Id, name) if name.starts_with("projects/") => name.rsplit('/').next().unwrap_or_default(),
        (F::ProtocolVersion, version) => version.match_indices('.').nth(1).map_or(version, |(end, _)| &version[..end]),
        (F::State, state) => state.rsplit('_').next().unwrap_or_default(),
        (F::Binding, name) => {
            Binding::named(name).ok_or_else(|| term.place.fault("a binding is JSONRPC, HTTP_JSON or GRPC"))?.name()
        }
        (F::Online, flag) if !["true", "false"].contains(&&*fold(flag)) => {
            return Err(term.place.fault("`online` is true or false"));
        }
        (_, value) => value,
    };
    Ok((fields, fold(value)))
}

pub fn each_value(item: &Item, online: bool, mut visit: impl FnMut(Field, &str)) {
    let key = item.key();
    visit(F::Id, &key.id);
    visit(F::Kind, key.kind.collection());
    visit(F::DisplayName, item.name());
    visit(F::Description, item.description());
    visit(F::Service, &item.is_service().to_string());
    if key.kind == Kind::Agent {
        visit(F::Online, &online.to_string());
    }
    let mut all = |field, values: &mut dyn Iterator<Item = &String>| values.for_each(|value| visit(field, value));
    match item {
        Item::Agent(profile) => {
            let skills = || profile.agent.skills.iter().flatten();
            all(F::SkillId, &mut skills().map(|skill| &skill.id));
            all(F::SkillName, &mut skills().map(|skill| &skill.name));
            all(F::SkillDescription, &mut skills().map(|skill| &skill.description));
            all(F::Tag, &mut skills().flat_map(|skill| &skill.tags));
            all(F::Example, &mut skills().flat_map(|skill| &skill.examples));
            let card = profile.agent.card.as_deref().and_then(|card| Card::parse(card).ok());
            visit(F::Version, Card::version_of(card.as_ref()));
            match card.filter(|_| profile.agent.is_remote()) {
                Some(card) => card.offers().for_each(|offer| {
                    visit(F::Url, &offer.url);
                    visit(F::ProtocolVersion, &offer.version);
                    offer.binding.into_iter().for_each(|binding| visit(F::Binding, binding.name()));
                }),
                None => {
                    Binding::ALL.into_iter().for_each(|binding| visit(F::Binding, binding.name()));
                    ["1.0", "0.3"].into_iter().for_each(|version| visit(F::ProtocolVersion, version));
                }
            }
        }
        Item::Service(service) => {
            for (tool, _) in service.tools() {
                all(F::ToolName, &mut [&tool.name].into_iter().chain(&tool.title));
                all(F::ToolDescription, &mut tool.description.iter());
            }
            for interface in &service.interfaces {
                visit(F::Url, &interface.url);
                visit(F::Binding, interface.protocol_binding.name());
            }
        }
        Item::Skill(skill) => {
            if let Some(head) = skill.frontmatter() {
                all(F::HeadName, &mut [&head.name].into_iter());
                all(F::HeadDescription, &mut [&head.description].into_iter());
                all(F::Compatibility, &mut head.compatibility.iter());
                all(F::License, &mut head.license.iter());
                let note = |key| head.metadata.as_ref().and_then(|notes| notes.get(key));
                all(F::Version, &mut note("version").into_iter());
                // A list of tags is kept as JSON text.
                let tags = note("tags").into_iter().flat_map(|tags| tags.split([',', '[', ']', '"']));
                tags.map(str::trim).for_each(|tag| visit(F::Tag, tag));
            }
            visit(F::State, skill.state.word());
        }
    }
}
