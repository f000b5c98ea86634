//! What the client commands share: which router, with which token, and how to print.

use anyhow::{Context, bail};
use clap::Args;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::client::{
    a2a::Remote,
    outbound::{self, Allowed, Outbound},
};
use crate::model::{
    a2a::{Binding, Dialect, Interface},
    path_segment,
};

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
}

pub async fn fetch(request: RequestBuilder) -> anyhow::Result<Value> {
    let response = request.send().await.map_err(outbound::failure)?;
    let (status, body) = (response.status(), response.json::<Value>().await.unwrap_or_default());
    if !status.is_success() {
        bail!(
            "{}",
            plain(
                body.get("error").unwrap_or(&body)["message"]
                    .as_str()
                    .unwrap_or(&format!("the router answered {status}"))
            )
        );
    }
    Ok(body)
}

/// Text from others, without the control characters that a terminal would obey.
pub fn plain(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "")
}

pub fn print_table(head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let cell = |text: String| crate::model::excerpt(&plain(&text).replace(['\n', '\t'], " "), 60).to_owned();
    let rows = rows.into_iter().map(|row| row.into_iter().map(cell));
    println!(
        "{}",
        comfy_table::Table::new().load_preset(comfy_table::presets::NOTHING).set_header(head).add_rows(rows).trim_fmt()
    );
}
