//! The OpenAPI document. A route is added and described in one call, from its handler's types, so the two cannot drift.

use std::sync::Arc;

use axum::{
    Router,
    http::Method,
    routing::{MethodFilter, on},
};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::Api;

pub const PATH: &str = "/api/openapi.json";

/// No parameters, or no body.
#[derive(Default, serde::Serialize, serde::Deserialize, JsonSchema)]
pub struct Nothing {}

pub struct Routes {
    router: Router<Arc<Api>>,
    paths: Value,
    schemas: SchemaGenerator,
}

/// One operation's description, to which more can be added.
pub struct Described<'a> {
    pub operation: &'a mut Value,
    schemas: &'a mut SchemaGenerator,
}

impl Routes {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }

    /// `route` is a verb and a path, like `GET /healthz`.
    pub fn add<T: 'static>(
        &mut self,
        route: &str,
        summary: &str,
        handler: impl axum::handler::Handler<T, Arc<Api>>,
    ) -> Described<'_> {
        let (verb, path) = route.split_once(' ').expect("a verb and a path");
        let verb = verb.parse::<Method>().ok().and_then(|verb| MethodFilter::try_from(verb).ok()).expect("a verb");
        self.router = std::mem::take(&mut self.router).route(path, on(verb, handler));
        self.describe(route, summary)
    }

    /// For routes that a client's library may spell in many ways. They are described apart.
    pub fn merge(&mut self, router: Router<Arc<Api>>) {
        self.router = std::mem::take(&mut self.router).merge(router);
    }

    pub fn describe(&mut self, route: &str, summary: &str) -> Described<'_> {
        let (verb, path) = route.split_once(' ').expect("a verb and a path");
        let names = path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let parameter = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
        let operation = &mut self.paths[path][verb.to_lowercase()];
        *operation = json!({
            "summary": summary,
            "parameters": names.map(parameter).collect::<Vec<_>>(),
            "responses": {"200": {"description": "It worked."}, "default": {"$ref": "#/components/responses/Error"}},
        });
        Described { operation, schemas: &mut self.schemas }
    }

    /// Adds the document itself.
    pub fn finish(mut self, public_url: &str, token_header: &str) -> Router<Arc<Api>> {
        self.describe(&format!("GET {PATH}"), "This document").open();
        let error = json!({"anyOf": [
            self.schemas.subschema_for::<crate::model::Error>(),
            self.schemas.subschema_for::<super::refusal::Body>(),
        ]});
        let document = json!({
            "openapi": "3.1.0",
            "info": {"title": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION")},
            "servers": [{"url": public_url}],
            "security": [{"bearer": []}, {"header": []}],
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "responses": {"Error": {"description": "It failed.", "content": {"application/json": {"schema": error}}}},
                "securitySchemes": {
                    "bearer": {"type": "http", "scheme": "bearer"},
                    "header": {"type": "apiKey", "in": "header", "name": token_header},
                },
            },
        });
        let document = ([("content-type", "application/json")], bytes::Bytes::from(document.to_string()));
        self.router.route(PATH, axum::routing::get(document))
    }
}

impl Described<'_> {
    /// It works without a token too.
    pub fn open(self) -> Self {
        self.operation["security"] = json!([{}, {"bearer": []}, {"header": []}]);
        self
    }

    /// The fields of `T` are its query's parameters.
    pub fn query<T: JsonSchema>(self) -> Self {
        let schema = T::json_schema(self.schemas).to_value();
        let Some(parameters) = self.operation["parameters"].as_array_mut() else { return self };
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let required = schema["required"].as_array().is_some_and(|required| required.contains(&json!(name)));
            if parameters.iter().all(|known| known["name"] != *name) {
                parameters.push(json!({"name": name, "in": "query", "required": required, "schema": field}));
            }
        }
        self
    }

    pub fn takes<T: JsonSchema>(self) -> Self {
        if T::schema_id() != Nothing::schema_id() {
            let content = json!({"application/json": {"schema": self.schemas.subschema_for::<T>()}});
            self.operation["requestBody"] = json!({"required": true, "content": content});
        }
        self
    }

    pub fn gives<T: JsonSchema>(self) -> Self {
        self.gives_as::<T>("application/json")
    }

    pub fn gives_as<T: JsonSchema>(self, media_type: &str) -> Self {
        self.operation["responses"]["200"]["content"][media_type] =
            json!({"schema": self.schemas.subschema_for::<T>()});
        self
    }
}
