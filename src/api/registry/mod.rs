//! The registry, in the shapes of Agent Registry's v1 API. There is one namespace, which any project and location name.

mod lists;
mod patch;
mod services;
mod skills;
mod views;

use std::{collections::HashMap, sync::Arc};

use axum::{
    extract::{Path, Query, Request, State},
    response::Response,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
pub use lists::{Found, Ranked, ranked};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use views::{Operation, Resource};

use super::{
    Api,
    http::{Caller, query, read_body},
    openapi::{Described, Nothing, Routes},
    refusal::{HttpResult, Refusal, respond},
};
use crate::{
    access::Action,
    model::{
        Code, Result,
        audit::AuditEvent,
        catalog::{Key, Kind},
        json, limits, path_segment,
        user::Identity,
    },
    registry::{Item, Registry},
};

/// The largest ZIP in base64, and a little more.
const BODY_BYTES: usize = limits::SKILL_BYTES / 3 * 4 + (1 << 20);

/// One request.
pub struct RegistryRequest {
    api: Arc<Api>,
    who: Arc<Identity>,
    /// What each resource's name begins with.
    parent: String,
    /// The ids in the path, or else empty.
    id: String,
    revision: String,
}

/// What a handler gives.
trait Answer {
    fn respond(self) -> Response;
    fn describe(operation: Described);
}

impl<T: Serialize + JsonSchema> Answer for T {
    fn respond(self) -> Response {
        respond(200, json::encode(&self))
    }

    fn describe(operation: Described) {
        operation.gives::<T>();
    }
}

/// Adds a route whose handler takes the query's parameters and the body.
fn add<Q, B, A, F>(
    routes: &mut Routes,
    route: &str,
    summary: &str,
    handler: impl Fn(RegistryRequest, Q, B) -> F + Copy + Send + Sync + 'static,
) where
    Q: DeserializeOwned + JsonSchema + Send,
    B: DeserializeOwned + JsonSchema,
    A: Answer,
    F: Future<Output = Result<A>> + Send,
{
    let serve = move |State(api): State<Arc<Api>>,
                      Path(mut path): Path<HashMap<String, String>>,
                      caller: HttpResult<Caller>,
                      request: Request| async move {
        let (who, (head, body)) = (caller.map_err(|refused| refused.0)?.required()?, request.into_parts());
        let [project, location, id, revision] =
            ["project", "location", "id", "revision"].map(|name| path.remove(name).unwrap_or_default());
        let parent = format!("projects/{}/locations/{}", path_segment(&project), path_segment(&location));
        let (parameters, body) = (query(Query::try_from_uri(&head.uri))?, read_body(&head, body, BODY_BYTES).await?);
        if json::is_array(&body) {
            return Err(Code::InvalidCommand.because("the body must be one JSON object, not a list").into());
        }
        let answer = handler(
            RegistryRequest { api, who, parent, id, revision },
            parameters,
            json::parse(if body.trim().is_empty() { "{}" } else { &body }, "")?,
        );
        Ok::<_, Refusal>(answer.await?.respond())
    };
    let route = route.replacen(' ', " /v1/projects/{project}/locations/{location}/", 1);
    A::describe(routes.add(&route, summary, serve).query::<Q>().takes::<B>());
}

pub fn routes(routes: &mut Routes) {
    lists::routes(routes);
    services::routes(routes);
    skills::routes(routes);
    add(routes, "GET agents/{id}", "Gets an agent", async |call: RegistryRequest, _: Nothing, _: Nothing| {
        Ok(call.agent(&call.whole(Kind::Agent).await?))
    });
    add(routes, "GET mcpServers/{id}", "Gets an MCP server", async |call: RegistryRequest, _: Nothing, _: Nothing| {
        Ok(call.server(&call.whole(Kind::McpServer).await?))
    });
    add(routes, "GET endpoints/{id}", "Gets an endpoint", async |call: RegistryRequest, _: Nothing, _: Nothing| {
        Ok(call.server(&call.whole(Kind::Endpoint).await?))
    });
    add(routes, "GET operations/{id}", "Gets the outcome of a write, which is always done", operation);
    add(routes, "GET bindings", "Lists nothing, for clients that ask", async |_, _: Nothing, _: Nothing| {
        Ok(Nothing {})
    });
}

impl RegistryRequest {
    /// For an edge that has no project or location of its own.
    pub fn new(api: Arc<Api>, who: Arc<Identity>) -> Self {
        let parent = "projects/default/locations/global".to_owned();
        Self { api, who, parent, id: String::new(), revision: String::new() }
    }

    fn registry(&self) -> &Arc<Registry> {
        &self.api.services.registry
    }

    fn find(&self, action: Action, kind: Kind) -> Result<Item> {
        self.registry().find(&self.who, action, kind, &self.id)
    }

    async fn whole(&self, kind: Kind) -> Result<Item> {
        self.registry().whole(self.find(Action::Find, kind)?).await
    }

    async fn whole_service(&self, action: Action, id: &str) -> Result<Item> {
        self.registry().whole(self.registry().find_service(&self.who, action, id)?).await
    }

    fn audit(&self, action: &str, Key { kind, id }: &Key) {
        self.api.services.access.audit.record(AuditEvent::new(action).by(&self.who).on(*kind, id));
    }

    fn name(&self, collection: &str, id: &str) -> String {
        format!("{}/{collection}/{}", self.parent, path_segment(id))
    }

    /// A write takes effect at once, so its operation needs no record: its id holds what was written.
    fn done(&self, response: Resource) -> Operation {
        let written = response.name().strip_prefix(&self.parent).unwrap_or("/");
        Operation { name: self.name("operations", &BASE64_URL_SAFE_NO_PAD.encode(written)), done: true, response }
    }
}

async fn operation(call: RegistryRequest, _: Nothing, _: Nothing) -> Result<Operation> {
    let written = BASE64_URL_SAFE_NO_PAD.decode(&call.id).ok().and_then(|path| String::from_utf8(path).ok());
    let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
    let parts: Vec<_> = written.iter().flat_map(|path| path.split('/')).map(decode).collect();
    Ok(call.done(match parts.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["", ""] => Resource::Empty {},
        ["", "services", id] => Resource::Service(call.service(&call.whole_service(Action::Find, id).await?)),
        ["", "skills", id] => Resource::Skill(call.skill(&call.stored_skill(id)?)),
        ["", "skills", id, "revisions", revision] => {
            let skill = call.stored_skill(id)?;
            Resource::Revision(call.revision(&skill, skill.choose(Some(revision))?))
        }
        _ => return Err(Code::NotFound.because("there is no such operation")),
    }))
}
