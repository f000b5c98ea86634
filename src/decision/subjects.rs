//! What the registry's entries say, as texts to rank.

use sha2::{Digest as _, Sha256};

use super::text::{clauses, spaced};
use crate::{
    model::{advice::Subject, json},
    registry::Item,
};

/// How many clauses of a description, and how many details, get a vector of their own. Keywords come from them all.
const MOST_CLAUSES: usize = 8;
const MOST_DETAILS: usize = 24;

/// Of all that a document's vectors depend on.
pub type Digest = [u8; 16];

#[derive(PartialEq)]
pub struct Document {
    pub subject: Subject,
    pub name: String,
    pub description: String,
    /// Each of an agent's skills, and then their examples.
    pub details: Vec<String>,
    /// It has a vector but gives no keywords, so no reason can quote it.
    instruction: Option<String>,
}

impl Document {
    fn new(subject: Subject, name: &str, description: &str) -> Self {
        Self {
            subject,
            name: spaced(name),
            description: description.trim().to_owned(),
            details: Vec::new(),
            instruction: None,
        }
    }

    /// The whole, the name, the description's clauses, and the details, with how many of those there are.
    pub fn passages(&self) -> (Vec<String>, usize) {
        let whole = [&*self.name, &self.description].join(if self.description.is_empty() { "" } else { ": " });
        let details = self.instruction.iter().chain(&self.details).take(MOST_DETAILS).cloned();
        let (count, clauses) = (details.clone().count(), clauses(&self.description, MOST_CLAUSES));
        ([whole, self.name.clone()].into_iter().chain(clauses).chain(details).collect(), count)
    }

    pub fn digest(&self) -> Digest {
        let digest = Sha256::digest(json::encode(&(&self.name, &self.description, &self.details, &self.instruction)));
        std::array::from_fn(|index| digest[index])
    }

    /// Whether they say the same, but for their names.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        (&self.description, &self.details) == (&other.description, &other.details)
            && !(self.description.is_empty() && self.details.is_empty())
    }
}

/// An MCP server is one, and each of its tools is another.
pub fn documents(item: &Item) -> Vec<Document> {
    let key = item.key();
    let mut own = Document::new(Subject { key: key.clone(), tool: None }, item.name(), item.description());
    match item {
        Item::Agent(profile) => {
            let skills = || profile.agent.skills.iter().flatten();
            let told = skills()
                .map(|skill| format!("{}: {} {}", spaced(&skill.name), skill.description, skill.tags.join(", ")));
            own.details = told.chain(skills().flat_map(|skill| skill.examples.clone())).collect();
            own.instruction = profile.agent.instruction.clone().filter(|text| !text.trim().is_empty());
            vec![own]
        }
        Item::Service(service) => {
            let tools = service.tools().map(|(tool, _)| {
                let subject = Subject { key: key.clone(), tool: Some(tool.name.as_str().into()) };
                Document::new(subject, tool.title.as_ref().unwrap_or(&tool.name), &tool.description.unwrap_or_default())
            });
            [own].into_iter().chain(tools).collect()
        }
        Item::Skill(skill) => {
            own.details
                .extend(skill.frontmatter().map(|head| head.description.clone()).filter(|it| *it != own.description));
            skill.state.is_served().then_some(own).into_iter().collect()
        }
    }
}
