//! What the registry's entries say in public, as texts to rank. An `instruction` is left out, so no answer can give
//! it away.

use crate::{
    model::{advice::Subject, text::split_words},
    registry::Item,
};

pub struct Document {
    pub subject: Subject,
    pub name: String,
    pub description: String,
    /// Each of an agent's skills, and each of their examples.
    pub details: Vec<String>,
}

/// An MCP server is one, and each of its tools is another.
pub fn documents(item: &Item) -> Vec<Document> {
    let (key, name, description) = (item.key(), item.name().to_owned(), item.description().to_owned());
    let mut all =
        vec![Document { subject: Subject { key: key.clone(), tool: None }, name, description, details: Vec::new() }];
    match item {
        Item::Agent(profile) => {
            for skill in profile.agent.skills.iter().flatten() {
                all[0].details.push(format!("{}: {} {}", skill.name, skill.description, skill.tags.join(", ")));
                all[0].details.extend(skill.examples.iter().cloned());
            }
        }
        Item::Service(service) => all.extend(service.tools().map(|(tool, _)| Document {
            name: tool.title.unwrap_or_else(|| split_words(&tool.name).collect::<Vec<_>>().join(" ")),
            subject: Subject { key: key.clone(), tool: Some(tool.name.into()) },
            description: tool.description.unwrap_or_default(),
            details: Vec::new(),
        })),
        Item::Skill(skill) if !skill.state.is_served() => all.clear(),
        Item::Skill(skill) => {
            let own = skill.frontmatter().map(|head| &head.description).filter(|own| **own != all[0].description);
            all[0].details.extend(own.cloned());
        }
    }
    all
}
