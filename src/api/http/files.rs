//! `/api/files`: uploads, downloads and deletions.

use std::{ops::Range, sync::Arc, time::Duration};

use axum::{
    Json,
    body::{Body, BodyDataStream, HttpBody},
    extract::{Path, Query, Request, State, rejection::QueryRejection},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Caller, query};
use crate::{
    api::{
        Api,
        openapi::{Nothing, Routes},
        refusal::{HttpResult, refuse},
    },
    files::{Link, PATH, Uploaded, unknown_file},
    model::{Code, Result, file::FileRecord, path_segment},
};

const BYTES: &str = "application/octet-stream";
/// How long the rest of a refused upload is read and dropped.
const LINGER: Duration = Duration::from_secs(2);

pub fn routes(routes: &mut Routes) {
    let stored = routes.add(&format!("POST {PATH}"), "Stores the body as a file", upload);
    stored.query::<Naming>().gives::<Uploaded>().operation["requestBody"] = json!({"content": {BYTES: {}}});
    let summary = "Downloads a file or a `Range` of it, by its id with a token, or by its URL with none";
    routes.add(&format!("GET {PATH}/{{id}}"), summary, download).open().gives_as::<String>(BYTES);
    routes.add(&format!("HEAD {PATH}/{{id}}"), "A file's name, size and digest", download).open();
    routes.add(&format!("DELETE {PATH}/{{id}}"), "Deletes a file", delete).gives::<Nothing>();
}

/// An upload holds only a piece of its body at a time, and is charged for that by its service.
pub fn is_upload(request: &Request) -> bool {
    request.method() == Method::POST && request.uri().path() == PATH
}

#[derive(Deserialize, JsonSchema)]
struct Naming {
    /// The name under which it is downloaded.
    filename: Option<String>,
}

/// A connection that is closed with bytes unread is reset, and a client that is still sending may then never see why
/// it was refused. So what is left of the body is read for a moment.
struct UploadBody {
    chunks: BodyDataStream,
    /// Whether more is on its way. A client that has asked whether to continue sends nothing until it is read.
    is_arriving: bool,
}

impl UploadBody {
    async fn next(mut self) -> Option<(Result<Bytes>, Self)> {
        self.is_arriving = true;
        let chunk = self.chunks.next().await;
        self.is_arriving = matches!(chunk, Some(Ok(_)));
        Some((chunk?.map_err(|_| Code::InvalidRequest.because("the upload was cut off")), self))
    }
}

impl Drop for UploadBody {
    fn drop(&mut self) {
        if self.is_arriving {
            let mut rest = std::mem::replace(&mut self.chunks, Body::empty().into_data_stream());
            tokio::spawn(async move {
                _ = tokio::time::timeout(LINGER, async { while let Some(Ok(_)) = rest.next().await {} }).await;
            });
        }
    }
}

async fn upload(
    State(api): State<Arc<Api>>,
    caller: HttpResult<Caller>,
    naming: Result<Query<Naming>, QueryRejection>,
    request: Request,
) -> HttpResult<Json<Uploaded>> {
    let (length, is_arriving) = (request.body().size_hint().exact(), !request.headers().contains_key(header::EXPECT));
    let body = UploadBody { chunks: request.into_body().into_data_stream(), is_arriving };
    let (who, name) = (caller?.required()?, query(naming)?.filename.unwrap_or_default());
    let chunks = stream::unfold(body, UploadBody::next).boxed();
    Ok(Json(api.services.files.upload(who, &name, length, chunks).await?))
}

async fn download(
    State(api): State<Arc<Api>>,
    caller: HttpResult<Caller>,
    Path(id): Path<String>,
    method: Method,
    headers: HeaderMap,
) -> HttpResult<Response> {
    let files = &api.services.files;
    // A URL needs no token, so one that an agent sends for some other service does no harm.
    let (reader, file) = match Link::parse(&id) {
        Some(link) => (None, files.find_linked(link).await?),
        None if id.contains('.') => return Err(unknown_file().into()),
        None => {
            let who = caller?.required()?;
            (Some(who.user.clone()), files.find(&who, &id).await?)
        }
    };
    let size = file.size;
    let mut described = describe(&file);
    let is_same = headers.get(header::IF_RANGE).is_none_or(|tag| Some(tag) == described.get(header::ETAG));
    let asked = headers.get(header::RANGE).filter(|_| is_same).and_then(|range| byte_range(range.to_str().ok()?, size));
    if asked.as_ref().is_some_and(|range| range.is_empty()) {
        let error = Code::InvalidRequest.because(format!("the `Range` is outside the file, which has {size} bytes"));
        let refusal = refuse(&error, 416, crate::model::json::encode(&error));
        return Ok(([(header::CONTENT_RANGE, format!("bytes */{size}"))], refusal).into_response());
    }
    let range = asked.clone().unwrap_or(0..size);
    described.insert(header::CONTENT_LENGTH, HeaderValue::from(range.end - range.start));
    let mut status = StatusCode::OK;
    if asked.is_some() {
        status = StatusCode::PARTIAL_CONTENT;
        described.insert(header::CONTENT_RANGE, ascii(&format!("bytes {}-{}/{size}", range.start, range.end - 1)));
    }
    let body = if method == Method::HEAD {
        Body::empty()
    } else {
        Body::from_stream(files.download(reader.as_ref(), file, range).await?)
    };
    Ok((status, described, body).into_response())
}

async fn delete(State(api): State<Arc<Api>>, caller: Caller, Path(id): Path<String>) -> HttpResult<Json<Nothing>> {
    let (who, id) = (caller.required()?, Link::parse(&id).map_or(id.as_str(), |link| link.id));
    api.services.files.delete(&who, id).await?;
    Ok(Json(Nothing {}))
}

fn ascii(text: &str) -> HeaderValue {
    HeaderValue::from_str(text).expect("printable ASCII")
}

/// The console shares this origin, so no browser may take a file for a page or a script.
fn describe(file: &FileRecord) -> HeaderMap {
    let plain = file.name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !" .-_".contains(letter), "_");
    let disposition = format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{}", path_segment(&file.name));
    HeaderMap::from_iter([
        (header::CONTENT_TYPE, ascii(BYTES)),
        (header::CONTENT_DISPOSITION, ascii(&disposition)),
        (header::X_CONTENT_TYPE_OPTIONS, ascii("nosniff")),
        (header::CONTENT_SECURITY_POLICY, ascii("sandbox; default-src 'none'")),
        (header::ACCEPT_RANGES, ascii("bytes")),
        (header::ETAG, ascii(&format!("\"{}\"", file.sha256))),
    ])
}

/// What a `Range` asks of a file, which is empty if it is all outside. `None` for several ranges or a faulty header,
/// which HTTP lets a server ignore.
fn byte_range(header: &str, size: u64) -> Option<Range<u64>> {
    let number = |digits: &str| digits.parse::<u64>().ok();
    match header.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", count) => Some(size.saturating_sub(number(count)?)..size),
        (first, "") => Some(number(first)?..size),
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then_some(first..last.saturating_add(1).min(size))
        }
    }
}
