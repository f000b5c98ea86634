//! Hands content to an outside service, such as a detector of prompt injection. Without its verdict, nothing passes.

use std::time::Duration;

use reqwest::Method;
use serde::{Deserialize, Serialize};

use super::{Finding, InspectionScope, RuleAction};
use crate::{
    model::{Error, Result},
    outbound::{self, Allowed, Outbound},
};

const NAME: &str = "classifier";

pub struct Classifier {
    url: String,
    timeout: Duration,
    outbound: Outbound,
}

#[derive(Serialize)]
pub struct Asked<'a> {
    pub text: &'a str,
    pub user: Option<&'a str>,
    #[serde(flatten)]
    pub scope: InspectionScope<'a>,
}

#[derive(Deserialize)]
#[serde(tag = "verdict", rename_all = "lowercase")]
enum Verdict {
    Allow,
    Flag,
    Block,
}

impl Classifier {
    pub fn new(url: String, timeout: Duration) -> Result<Self> {
        // An admin names it, and it is often on a private network.
        let outbound = Outbound::new(Allowed::everything());
        outbound.check(&url).map_err(|fault| Error::field("classifier.url", fault))?;
        Ok(Self { url, timeout, outbound })
    }

    pub async fn judge(&self, asked: &Asked<'_>, token: Option<&str>) -> Result<Option<Finding>> {
        let request = self.outbound.request(Method::POST, &self.url)?.timeout(self.timeout).json(asked);
        let verdict = outbound::json(token.iter().fold(request, reqwest::RequestBuilder::bearer_auth)).await;
        let action = match verdict {
            Ok(Verdict::Allow) => return Ok(None),
            Ok(Verdict::Flag) => RuleAction::Flag,
            Ok(Verdict::Block) => RuleAction::Block,
            Err(error) => {
                tracing::warn!("the classifier gave no verdict: {error}");
                return Err(Error::unavailable(
                    "the content could not be inspected, and so was not passed on; try again",
                ));
            }
        };
        Ok(Some(Finding { rule: NAME.into(), action }))
    }
}
