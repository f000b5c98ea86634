//! What the client commands share: which router, with which token, and how to print.

use std::path::Path;

use anyhow::Context;
use clap::Args;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;

use crate::{
    model::{
        Code, Error,
        a2a::{Binding, Dialect, Interface},
        json::Json,
        path_segment, text,
    },
    outbound::{self, Allowed, Outbound, a2a::Remote},
};

pub const REGISTRY: &str = "/v1/projects/default/locations/global";

#[derive(Args)]
#[command(next_help_heading = "Router")]
pub struct Router {
    /// The router's URL. `connect` takes several, with commas between them
    #[arg(long, env = "A2A_URL", default_value = "http://127.0.0.1:3000", global = true)]
    router: String,
    /// The user's token
    #[arg(long, env = "A2A_TOKEN", hide_env_values = true, global = true)]
    token: Option<String>,
    /// Prints JSON, an object on each line
    #[arg(long, global = true)]
    pub json: bool,
}

pub fn outbound() -> Outbound {
    Outbound::new(Allowed::everything())
}

impl Router {
    /// Each as a base URL, even if it was given as the socket's.
    pub fn urls(&self) -> Vec<String> {
        let base = |url: &str| {
            let url = url.trim().trim_end_matches('/').trim_end_matches(crate::api::SOCKET_PATH);
            url.strip_prefix("ws")
                .filter(|rest| rest.contains("://"))
                .map_or_else(|| url.to_owned(), |rest| format!("http{rest}"))
        };
        self.router.split(',').map(base).collect()
    }

    pub fn token(&self) -> anyhow::Result<&str> {
        self.token.as_deref().context("this needs a token: pass --token, or set A2A_TOKEN")
    }

    pub fn agent(&self, id: &str) -> anyhow::Result<Remote> {
        let url = format!("{}/a2a/{}", self.urls()[0], path_segment(id));
        let interface = Interface { url, binding: Binding::JsonRpc, dialect: Dialect::Current, tenant: None };
        Ok(Remote::with_token(outbound(), interface, self.token()?))
    }

    pub fn request(&self, method: Method, path: &str) -> anyhow::Result<RequestBuilder> {
        let request = outbound().request(method, &format!("{}{path}", self.urls()[0])).context("--router is wrong")?;
        Ok(self.token.iter().fold(request, RequestBuilder::bearer_auth))
    }

    /// Calls the registry, at a path below its project and location.
    pub async fn registry(&self, method: Method, path: &str, body: Option<Json>) -> anyhow::Result<Value> {
        self.token()?;
        fetch(body.iter().fold(self.request(method, &format!("{REGISTRY}/{path}"))?, RequestBuilder::json)).await
    }

    /// A resource of the registry, if there is one at this path.
    pub async fn exists(&self, path: &str) -> anyhow::Result<Option<Value>> {
        match self.registry(Method::GET, path, None).await {
            Err(error) if error.downcast_ref::<Error>().is_some_and(|error| error.code == Code::NotFound) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Prints what was done: the answer with `--json`, and else the summary.
    pub fn report(&self, answer: &Value, summary: &str) -> anyhow::Result<()> {
        println!("{}", if self.json { answer.to_string() } else { plain(summary) });
        Ok(())
    }
}

/// A refusal becomes an error with the router's message. One for what is not there has the code `not_found`.
pub async fn checked(request: RequestBuilder) -> crate::model::Result<Response> {
    let response = request.send().await.map_err(outbound::failure)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let (body, bare) = (response.json::<Value>().await.unwrap_or_default(), format!("the router answered {status}"));
    let code = if status == StatusCode::NOT_FOUND { Code::NotFound } else { Code::InvalidResponse };
    Err(code.because(plain(body.get("error").unwrap_or(&body)["message"].as_str().unwrap_or(&bare))))
}

pub async fn fetch(request: RequestBuilder) -> anyhow::Result<Value> {
    checked(request).await?.json().await.context("the answer is not JSON; is --router right?")
}

/// A file, as whichever editor saved it. `-` is standard input.
pub fn read_text(path: impl AsRef<Path>) -> anyhow::Result<String> {
    let name = path.as_ref().display();
    let file = if path.as_ref() == "-" { Path::new("/dev/stdin") } else { path.as_ref() };
    let bytes = std::fs::read(file).with_context(|| format!("cannot read the file {name}"))?;
    Ok(text::decode(&bytes, &name.to_string())?)
}

/// The first of these fields that an object has, as text.
pub fn field(object: &Value, names: &[&str]) -> String {
    let value = names.iter().find_map(|name| object.get(name).filter(|value| !value.is_null()));
    value.map_or("-".to_owned(), |value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

/// Prints a resource's warnings.
pub fn warn(resource: &Value) {
    for warning in resource["warnings"].as_array().into_iter().flatten() {
        eprintln!("warning: {}", plain(warning.as_str().unwrap_or_default()));
    }
}

/// Text from others, without the control characters that a terminal would obey.
pub fn plain(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "")
}

pub fn print_table(head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let cell = |text: String| crate::model::excerpt(&plain(&text).replace(['\n', '\t'], " "), 60).to_owned();
    let mut rows = rows.into_iter().map(|row| row.into_iter().map(cell)).peekable();
    if rows.peek().is_none() {
        return eprintln!("There are none.");
    }
    println!(
        "{}",
        comfy_table::Table::new().load_style(comfy_table::presets::NOTHING).set_header(head).add_rows(rows).trim_fmt()
    );
}
