//! Reading a request's headers and JSON.

use std::{error::Error as _, time::Duration};

use axum::{body::Body, http::request::Parts};
use http_body_util::LengthLimitError;

use crate::model::{Code, Error, Result, json, text::decode, trace::is_traceparent};

const BODY_TIMEOUT: Duration = Duration::from_mins(2);

/// A header's value, unless it is empty.
pub fn text<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok().filter(|text| !text.is_empty())
}

pub fn traceparent(head: &Parts) -> Option<String> {
    text(head, "traceparent").filter(|text| is_traceparent(text)).map(str::to_owned)
}

pub async fn read_body(head: &Parts, body: Body, most_bytes: usize) -> Result<String> {
    let too_large = || Code::TooLarge.because(format!("this request is at most {most_bytes} bytes"));
    let bytes = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, most_bytes)).await;
    let bytes = bytes.map_err(|_| Code::InvalidRequest.because("the request's body did not arrive in time"))?;
    let bytes = bytes.map_err(|error| {
        let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
        let known = causes.find_map(|cause| {
            cause.downcast_ref::<Error>().cloned().or_else(|| cause.is::<LengthLimitError>().then(too_large))
        });
        known.unwrap_or_else(|| Code::InvalidRequest.because("the request's body was cut off"))
    })?;
    if !bytes.is_empty() && text(head, "content-type").is_some_and(|kind| !kind.to_ascii_lowercase().contains("json")) {
        return Err(
            Code::UnsupportedContent.because("the Content-Type must be application/json or application/a2a+json")
        );
    }
    let text = decode(&bytes, "not JSON: the body")?;
    json::check_depth(&text).map(|()| text)
}
