//! What admins have set: policies, quotas and inspection. Each is one record, which every node watches.

use std::sync::Arc;

use foldhash::HashMap;
use serde::de::DeserializeOwned;

use super::{Inspector, Overrides, Policies};
use crate::{
    model::{Code, Result, json},
    store::{self, Store},
};

const KIND: &str = "rules";
const MOST_BYTES: usize = 2 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RuleSet {
    Policies,
    Quotas,
    Inspection,
}

#[derive(Clone)]
pub struct Rules {
    pub policies: Arc<Policies>,
    pub quotas: Arc<Overrides>,
    pub inspector: Arc<Inspector>,
}

/// JSON is YAML too.
pub(super) fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T> {
    crate::model::text::check_quotes(text)?;
    serde_saphyr::from_str(text).map_err(|error| {
        Code::InvalidCommand.because(error.without_snippet().to_string().lines().next().unwrap_or_default())
    })
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            policies: Policies::parse("").expect("no rules").into(),
            quotas: Arc::default(),
            inspector: Arc::default(),
        }
    }
}

impl Rules {
    /// The same, but for one rule set.
    pub fn with(self, rule_set: RuleSet, text: &str) -> Result<Self> {
        if text.len() > MOST_BYTES {
            return Err(Code::TooLarge.because(format!("the rules are at most {MOST_BYTES} bytes")));
        }
        Ok(match rule_set {
            RuleSet::Policies => Self { policies: Policies::parse(text)?.into(), ..self },
            RuleSet::Quotas => Self { quotas: Overrides::parse(text)?.into(), ..self },
            RuleSet::Inspection => Self { inspector: Inspector::parse(text)?.into(), ..self },
        })
    }
}

impl RuleSet {
    const ALL: [Self; 3] = [Self::Policies, Self::Quotas, Self::Inspection];

    pub fn name(self) -> &'static str {
        ["policies", "quotas", "inspection"][self as usize]
    }

    /// As it was written.
    pub async fn read(self, store: &dyn Store) -> Result<String> {
        let record = store.records(KIND, &[self.name().to_owned()]).await?.pop();
        record.map_or(Ok(String::new()), |record| json::parse(&record.json, self.name()))
    }

    /// Stores what `change` makes of its text, if that is valid.
    pub async fn amend(self, store: &dyn Store, change: impl Fn(&str) -> Result<String>) -> Result<()> {
        let checked = |old: Option<String>| {
            let new = change(&old.unwrap_or_default())?;
            Rules::default().with(self, &new).map(|_| Some(new))
        };
        store::amend(store, KIND, self.name(), checked).await.map(drop)
    }
}

/// The stamps of the records that a node has read.
#[derive(Default)]
pub(super) struct Watch(HashMap<String, i64>);

impl Watch {
    /// The rules with the first rule set that has changed, if one has. A faulty rule set is reported once.
    pub async fn next(&mut self, store: &dyn Store, rules: Rules) -> Result<Option<Rules>> {
        let stamps: HashMap<_, _> = store.stamps(KIND).await?.into_iter().collect();
        let Some(rule_set) =
            RuleSet::ALL.into_iter().find(|rule_set| stamps.get(rule_set.name()) != self.0.get(rule_set.name()))
        else {
            return Ok(None);
        };
        let text = match rule_set.read(store).await {
            Err(error) if error.code == Code::Unavailable => return Err(error),
            text => text,
        };
        self.0.remove(rule_set.name());
        self.0.extend(stamps.into_iter().filter(|(name, _)| name == rule_set.name()));
        let parsed = tokio::task::spawn_blocking(move || rules.with(rule_set, &text?)).await;
        let parsed = parsed.unwrap_or_else(|_| Err(Code::InvalidCommand.because("internal error")));
        parsed
            .map(Some)
            .map_err(|error| error.code.because(format!("the stored {} cannot be used: {error}", rule_set.name())))
    }
}
