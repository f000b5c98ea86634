//! Answers and errors over HTTP. A2A and the registry give an error as a `google.rpc.Status`, and the rest as it is.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::model::{
    Code, Error,
    a2a::{DOMAIN, Fault},
    json,
};

/// An error as a `google.rpc.Status`.
pub struct Refusal(pub Error);

/// An error in the socket protocol's form.
pub struct HttpError(pub Error);

pub type HttpResult<T> = Result<T, HttpError>;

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
        let info = json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": Fault::of(self.0.code).reason, "domain": DOMAIN});
        let wait = |ms| json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": format!("{}s", f64::from(ms) / 1e3)});
        [info].into_iter().chain(self.0.retry_after_ms.map(wait)).collect()
    }

    pub fn body(&self) -> String {
        let fault = Fault::of(self.0.code);
        let error =
            Status { code: fault.http, status: fault.status.0, message: &self.0.message, details: self.details() };
        json::encode(&Body { error })
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        refuse(&self.0, Fault::of(self.0.code).http, self.body())
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        refuse(&self.0, Fault::of(self.0.code).http, json::encode(&self.0))
    }
}

pub fn respond(status: u16, json: String) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, [(header::CONTENT_TYPE, "application/json")], json).into_response()
}

/// `json` is the error in the form of the request's protocol.
pub fn refuse(error: &Error, status: u16, json: String) -> Response {
    let challenge =
        (error.code == Code::Unauthorized).then(|| (header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")));
    let wait = error.retry_after_ms.map(|ms| (header::RETRY_AFTER, ms.div_ceil(1000).into()));
    crate::telemetry::METRICS.error(error.code, 1);
    let mut response = respond(status, json);
    response.headers_mut().extend(challenge.into_iter().chain(wait));
    response
}

impl From<HttpError> for Refusal {
    fn from(HttpError(error): HttpError) -> Self {
        Self(error)
    }
}
