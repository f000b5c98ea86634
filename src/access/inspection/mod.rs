//! Looks into content, once an admin has set rules: by patterns here, and by an outside classifier.

mod classifier;
mod content;
mod pattern;
mod scanner;

use std::sync::Arc;

pub use classifier::{Asked, Classifier};
use content::visit_fixed;
pub use content::{Content, Visit};
use pattern::{Detector, Pattern};
pub use scanner::Scanner;
use serde::{Deserialize, Serialize};

use crate::model::{AgentId, Code, Error, Result, catalog::check_slug};

const MOST_RULES: usize = 100;
/// How a redaction begins.
const MARK: &str = "[redacted: ";
const USUAL_TIMEOUT_MS: u64 = 2000;
const LONGEST_TIMEOUT_MS: u64 = 30_000;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuleAction {
    Flag,
    Redact,
    Block,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub rule: Arc<str>,
    pub action: RuleAction,
}

impl Finding {
    pub fn outcome(&self) -> &'static str {
        ["flagged", "redacted", "blocked"][self.action as usize]
    }

    /// The error for content of which one of these blocks.
    pub fn refusal(findings: &[Self]) -> Option<Error> {
        let blocking = findings.iter().find(|finding| finding.action == RuleAction::Block)?;
        Some(Code::Blocked.because(format!("the content was blocked by the inspection rule `{}`", blocking.rule)))
    }
}

/// Content on its way. A direct message is both a request to one agent and an answer from another.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InspectionScope<'a> {
    pub request_to: Option<&'a AgentId>,
    pub answer_from: Option<&'a AgentId>,
    /// A message to a topic is a request to each subscriber.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<&'a str>,
    /// Of the agents that rules name, those that subscribe to it.
    #[serde(skip)]
    pub subscribers: &'a [AgentId],
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Side {
    Requests,
    Answers,
    #[default]
    Both,
}

/// What a rule applies to.
struct RuleScope(Side, Option<Vec<AgentId>>);

impl RuleScope {
    fn new(side: Side, agents: Option<Vec<AgentId>>) -> Result<Self> {
        match agents.as_deref() {
            Some([]) => Err(Error::field("agents", "is empty, so the rule would never apply; leave it out for all")),
            _ => Ok(Self(side, agents)),
        }
    }

    fn covers(&self, scope: InspectionScope) -> bool {
        let names =
            |agent: Option<&AgentId>| agent.is_some_and(|agent| self.1.as_ref().is_none_or(|all| all.contains(agent)));
        let is_for_subscriber =
            scope.topic.is_some() && (self.1.is_none() || scope.subscribers.iter().map(Some).any(names));
        (self.0 != Side::Answers && (names(scope.request_to) || is_for_subscriber))
            || (self.0 != Side::Requests && names(scope.answer_from))
    }
}

struct Rule {
    finding: Finding,
    pattern: Pattern,
    applies_to: RuleScope,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(default)]
    rules: Vec<WrittenRule>,
    classifier: Option<WrittenClassifier>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    name: Option<String>,
    detect: Option<Detector>,
    pattern: Option<String>,
    action: RuleAction,
    #[serde(default, rename = "in")]
    side: Side,
    agents: Option<Vec<AgentId>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenClassifier {
    url: String,
    timeout_ms: Option<u64>,
    #[serde(default, rename = "in")]
    side: Side,
    agents: Option<Vec<AgentId>>,
}

#[derive(Default)]
pub struct Inspector {
    rules: Vec<Rule>,
    classifier: Option<(Classifier, RuleScope)>,
}

impl Inspector {
    pub fn parse(text: &str) -> Result<Self> {
        let Written { rules, classifier } = super::rules::parse_yaml::<Option<_>>(text)?.unwrap_or_default();
        if rules.len() > MOST_RULES {
            return Err(Error::field("rules", format!("are at most {MOST_RULES}")));
        }
        let rule = |(index, WrittenRule { name, detect, pattern, action, side, agents }): (usize, _)| {
            let field = |name: &str| format!("rules[{index}].{name}");
            let name = name
                .or(detect.map(|detector| detector.name().to_owned()))
                .ok_or_else(|| Error::field(field("name"), "is missing"))?;
            check_slug(&name, &field("name"))?;
            let pattern = match (detect, pattern) {
                (Some(detector), None) => Ok(detector.pattern()),
                (None, Some(pattern)) => Pattern::new(&pattern),
                _ => Err("a rule has either this or `detect`".to_owned()),
            };
            let pattern = pattern.map_err(|fault| Error::field(field("pattern"), fault))?;
            Ok(Rule {
                finding: Finding { rule: name.into(), action },
                pattern,
                applies_to: RuleScope::new(side, agents)?,
            })
        };
        let classifier = classifier.map(|WrittenClassifier { url, timeout_ms, side, agents }| {
            let timeout =
                Some(timeout_ms.unwrap_or(USUAL_TIMEOUT_MS)).filter(|ms| (1..=LONGEST_TIMEOUT_MS).contains(ms));
            let timeout = timeout.ok_or_else(|| {
                Error::field("classifier.timeoutMs", format!("must be from 1 to {LONGEST_TIMEOUT_MS}"))
            })?;
            Ok((Classifier::new(url, std::time::Duration::from_millis(timeout))?, RuleScope::new(side, agents)?))
        });
        Ok(Self {
            rules: rules.into_iter().enumerate().map(rule).collect::<Result<_>>()?,
            classifier: classifier.transpose()?,
        })
    }

    pub fn scanner(&self, scope: InspectionScope) -> Scanner<'_> {
        Scanner::new(self.rules.iter().filter(|rule| rule.applies_to.covers(scope)).collect())
    }

    pub fn classifier(&self, scope: InspectionScope) -> Option<&Classifier> {
        self.classifier.as_ref().filter(|(_, applies_to)| applies_to.covers(scope)).map(|(classifier, _)| classifier)
    }

    /// A file's URL can be handed to any agent, so every rule applies to an upload.
    pub fn file_scanner(&self) -> Scanner<'_> {
        Scanner::new(self.rules.iter().collect())
    }

    pub fn file_classifier(&self) -> Option<&Classifier> {
        self.classifier.as_ref().map(|(classifier, _)| classifier)
    }

    /// The agents to which some rule is confined.
    pub fn named_agents(&self) -> Vec<AgentId> {
        let scopes = self.rules.iter().map(|rule| &rule.applies_to).chain(self.classifier.iter().map(|it| &it.1));
        scopes.flat_map(|scope| scope.1.iter().flatten().cloned()).collect()
    }

    pub fn has_classifier(&self) -> bool {
        self.classifier.is_some()
    }

    pub fn looks_at(&self, scope: InspectionScope) -> bool {
        self.classifier(scope).is_some() || self.rules.iter().any(|rule| rule.applies_to.covers(scope))
    }
}
