//! Errors as a `google.rpc.Status` over HTTP, which is how both A2A and the registry give them.

use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::http::refuse;
use crate::model::{Error, a2a::DOMAIN, json};

pub struct Refusal(pub Error);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "StatusError")]
pub struct Body<'a> {
    error: Status<'a>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Status<'a> {
    code: u16,
    status: &'a str,
    message: &'a str,
    details: Value,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl Refusal {
    pub fn details(&self) -> Value {
        let info = json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": self.0.code.in_a2a().reason, "domain": DOMAIN});
        let wait = |ms| json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": format!("{}s", f64::from(ms) / 1e3)});
        [info].into_iter().chain(self.0.retry_after_ms.map(wait)).collect()
    }

    pub fn body(&self) -> String {
        let fault = self.0.code.in_a2a();
        let error =
            Status { code: fault.http, status: fault.status.0, message: &self.0.message, details: self.details() };
        json::encode(&Body { error })
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        refuse(&self.0, self.0.code.in_a2a().http, self.body())
    }
}
