//! The audit trail, for admins.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Query, State},
    http::Uri,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, query};
use crate::{
    api::{Api, refusal::HttpResult},
    model::audit::{Entry, Filter},
};

const USUAL_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;
/// A search through a long trail goes on in the next request.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Deserialize, JsonSchema)]
pub struct Paging {
    /// 100 by default, and at most 1,000. A page may have up to 500 more, or fewer although there are more.
    limit: Option<usize>,
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditPage {
    /// Newest first.
    entries: Vec<Entry>,
    next_cursor: Option<String>,
}

pub async fn audit(State(api): State<Arc<Api>>, caller: Caller, uri: Uri) -> HttpResult<Json<AuditPage>> {
    let access = &api.services.access;
    access.check_admin(&*caller.required()?, "audit.read")?;
    let (filter, Paging { limit, cursor }): (Filter, _) =
        (query(Query::try_from_uri(&uri))?, query(Query::try_from_uri(&uri))?);
    let (cursor, limit) =
        (cursor.filter(|cursor| !cursor.is_empty()), limit.unwrap_or(USUAL_PAGE).clamp(1, LARGEST_PAGE));
    let (entries, next_cursor) = access.audit.before(cursor, &filter, limit, PATIENCE).await?;
    Ok(Json(AuditPage { entries, next_cursor }))
}
