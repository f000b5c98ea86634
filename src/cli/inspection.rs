//! `a2a-router inspection`.

use clap::{Args, Subcommand};

use super::admin::Place;
use crate::access::RuleSet;

#[derive(Args)]
pub struct Inspection {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    place: Place,
}

#[derive(Subcommand)]
enum Action {
    /// Replaces the rules with those in a YAML or JSON file. If any is invalid, the earlier ones stay
    Set { file: String },
    /// Prints the rules, as they were written
    #[command(visible_alias = "list")]
    Show,
    /// Removes them all, so that content is untouched
    Clear,
}

impl Inspection {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.place.open().await?;
        match self.action {
            Action::Set { file } => admin.set(RuleSet::Inspection, "inspection.set", Some(&file)).await,
            Action::Clear => admin.set(RuleSet::Inspection, "inspection.clear", None).await,
            Action::Show => admin.show(RuleSet::Inspection).await,
        }
    }
}
