//! `a2a-router registry`.

use anyhow::{Context, bail};
use clap::{Args, Subcommand, ValueEnum};
use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::remote::{Router, field, outbound, plain, print_table, read_text, warn};
use crate::{
    model::{
        a2a::Card,
        catalog,
        json::{self, Json},
        path_segment,
        text::{fold, split_words},
    },
    outbound::a2a::fetch_card,
};

#[derive(Args)]
pub struct Registry {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    router: Router,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    Agent,
    Mcp,
    Endpoint,
    Skill,
}

impl From<Kind> for catalog::Kind {
    fn from(kind: Kind) -> Self {
        Self::ALL[kind as usize]
    }
}

impl Kind {
    fn each(only: Option<Self>) -> impl Iterator<Item = catalog::Kind> {
        catalog::Kind::ALL.into_iter().filter(move |kind| only.is_none_or(|only| *kind == only.into()))
    }
}

#[derive(Subcommand)]
enum Action {
    /// Adds an A2A agent, an MCP server or an endpoint, or changes the one with that --id
    Add(Add),
    /// Lists entries, or those that match a query
    List {
        /// Like: pdf AND (tag:finance OR online=true) AND NOT draft
        query: Option<String>,
        #[arg(long)]
        kind: Option<Kind>,
    },
    /// Ranks agents, tools and skills for a need in plain words
    Search {
        #[arg(required = true)]
        need: Vec<String>,
        #[arg(long)]
        kind: Option<Kind>,
        /// From 1 to 100
        #[arg(long, default_value = "10")]
        limit: usize,
    },
    /// Prints an entry whole
    Show {
        id: String,
        #[arg(long)]
        kind: Option<Kind>,
    },
    /// Removes what was added. An agent's open tasks fail
    Remove { id: String },
}

#[derive(Args)]
struct Add {
    /// An agent's card or an MCP server's tool list, as a file; or the URL of a card, an agent, a server or an endpoint
    #[arg(value_name = "FILE_OR_URL")]
    place: String,
    #[arg(long, default_value = "agent")]
    kind: Kind,
    /// Its id on the router [default: from its name]
    #[arg(long)]
    id: Option<String>,
    /// Its display name
    #[arg(long)]
    name: Option<String>,
    #[arg(long)]
    description: Option<String>,
    /// With a tool list, the URL of its server
    #[arg(long)]
    url: Option<String>,
    /// Hides it from other users
    #[arg(long)]
    private: bool,
    /// A JSON file with what the router shows to it, or `-` for standard input: {"type":"bearer","token":"…"}
    #[arg(long, value_name = "FILE")]
    credentials: Option<String>,
}

impl Registry {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { action, router } = self;
        match action {
            Action::Add(add) => add.run(&router).await,
            Action::List { query, kind } => list(&router, Kind::each(kind), query).await,
            Action::Search { need, kind, limit } => search(&router, need.join(" "), kind, limit).await,
            Action::Show { id, kind } => show(&router, &id, kind).await,
            Action::Remove { id } => {
                let exists = async |kind: &str| {
                    anyhow::Ok(router.exists(&format!("{kind}/{}", path_segment(&id))).await?.is_some())
                };
                if !exists("services").await? && exists("skills").await? {
                    bail!("`{id}` is a skill; use `a2a-router skill remove`");
                }
                let done = router.registry(Method::DELETE, &format!("services/{}", path_segment(&id)), None).await?;
                router.report(&done, &format!("Removed `{id}`."))
            }
        }
    }
}

impl Add {
    async fn run(self, router: &Router) -> anyhow::Result<()> {
        #[serde_with::skip_serializing_none]
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec<'a> {
            content: Option<Json>,
            card_url: Option<&'a str>,
        }
        let url = Some(&*self.place).filter(|place| place.contains("://"));
        let text = match (self.kind, url) {
            (Kind::Skill, _) => bail!("a skill is added with `a2a-router skill push`"),
            (Kind::Endpoint, None) => bail!("an endpoint is a URL, like https://example.com/api"),
            (_, None) if !std::fs::exists(&self.place)? => {
                bail!("there is no file {}, and a URL begins with http:// or https://", self.place)
            }
            (_, None) => Some(read_text(&self.place)?),
            (_, Some(_)) => None,
        };
        let is_tool_list = |text: &String| Card::parse(text).is_err() && catalog::read_tools(text, "").is_ok();
        if self.kind == Kind::Agent && text.as_ref().is_some_and(is_tool_list) {
            bail!("{} is a tool list; add `--kind mcp --id ID`", self.place);
        }
        let named = async || match (&self.name, self.kind, &text) {
            (Some(name), ..) => anyhow::Ok(name.clone()),
            (None, Kind::Agent, Some(card)) => Ok(Card::parse(card)?.name),
            (None, Kind::Agent, None) if self.credentials.is_none() => {
                Ok(Card::parse(&fetch_card(&outbound(), &self.place).await?)?.name)
            }
            _ => bail!("this needs an --id or a --name"),
        };
        let id = match self.id.clone() {
            Some(id) => id,
            None => split_words(&fold(&named().await?)).collect::<Vec<_>>().join("-"),
        };
        let content = text.as_deref().map(|text| json::parse(text, "")).transpose().context(self.place.clone())?;
        let credentials = self.credentials.as_ref().map(read_text).transpose()?;
        // A parser's message could quote the secret.
        let read = |text: String| json::parse::<Json>(&text, "").ok().filter(|json| json.get().starts_with('{'));
        let credentials = credentials
            .map(|text| {
                read(text)
                    .context(r#"--credentials must hold JSON like {"type":"bearer","token":"…"}, with straight quotes"#)
            })
            .transpose()?;
        let is_agent = self.kind == Kind::Agent;
        let interfaces = url.or(self.url.as_deref()).filter(|_| !is_agent).map(|url| json!([{"url": url}]));
        let service = std::collections::BTreeMap::from([
            (
                ["agentSpec", "mcpServerSpec", "endpointSpec"][self.kind as usize],
                Json::of(&Spec { content, card_url: url.filter(|_| is_agent) }),
            ),
            ("displayName", Json::of(&self.name)),
            ("description", Json::of(&self.description)),
            ("interfaces", Json::of(&interfaces)),
            ("credentials", Json::of(&credentials)),
            ("visibility", Json::of(&self.private.then_some("private"))),
        ]);
        let (path, service) = (format!("services/{}", path_segment(&id)), Some(Json::of(&service)));
        let (verb, done) = match router.exists(&path).await? {
            Some(_) if self.id.is_none() => {
                bail!("`{id}` exists; pass `--id {id}` to change it, or another --id to add this one")
            }
            Some(_) => ("Changed", router.registry(Method::PATCH, &path, service).await?),
            None => ("Added", router.registry(Method::POST, &path.replacen('/', "?serviceId=", 1), service).await?),
        };
        warn(&done["response"]);
        let at = done["response"]["interfaces"][0]["url"].as_str().filter(|_| is_agent);
        router.report(&done, &format!("{verb} `{id}`{}", at.map_or(".".to_owned(), |url| format!(", at {url}/"))))
    }
}

/// Prints every entry of these kinds that matches.
pub async fn list(
    router: &Router,
    kinds: impl Iterator<Item = catalog::Kind>,
    query: Option<String>,
) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for kind in kinds {
        let mut token = Some(String::new());
        while let Some(page_token) = token {
            let asked = Json::of(&json!({"searchString": query, "pageSize": 100, "pageToken": page_token}));
            let page = router.registry(Method::POST, &format!("{}:search", kind.collection()), Some(asked)).await?;
            for entry in page[kind.collection()].as_array().into_iter().flatten() {
                let id = field(entry, &["agentId", "mcpServerId", "endpointId", "skillId"]);
                let cells = [
                    kind.noun().to_owned(),
                    id,
                    state(entry),
                    field(entry, &["displayName"]),
                    field(entry, &["description"]),
                ];
                if router.json { println!("{entry}") } else { rows.push(cells.into()) }
            }
            token = page["nextPageToken"].as_str().map(str::to_owned);
        }
    }
    if !router.json {
        print_table(&["KIND", "ID", "STATE", "NAME", "DESCRIPTION"], rows);
    }
    Ok(())
}

fn state(entry: &Value) -> String {
    match entry["tools"].as_array() {
        _ if entry["health"]["healthy"] == false => "unhealthy".to_owned(),
        _ if entry["obstacle"].is_string() => "not callable".to_owned(),
        Some(tools) => format!("{} tools", tools.len()),
        None => field(entry, &["status", "state"]).trim_start_matches("STATE_").to_lowercase(),
    }
}

async fn search(router: &Router, need: String, kind: Option<Kind>, limit: usize) -> anyhow::Result<()> {
    let asked = json!({"searchString": need, "kinds": Kind::each(kind).collect::<Vec<_>>(), "pageSize": limit});
    let found = router.registry(Method::POST, "entries:search", Some(Json::of(&asked))).await?;
    let results = found["results"].as_array().into_iter().flatten();
    if router.json {
        results.for_each(|result| println!("{result}"));
    } else {
        let row =
            |result| ["score", "kind", "id", "tool", "status", "description"].map(|name| field(result, &[name])).into();
        print_table(&["SCORE", "KIND", "ID", "TOOL", "STATE", "DESCRIPTION"], results.map(row));
    }
    Ok(())
}

async fn show(router: &Router, id: &str, kind: Option<Kind>) -> anyhow::Result<()> {
    let mut found = false;
    for kind in Kind::each(kind) {
        if let Some(entry) = router.exists(&format!("{}/{}", kind.collection(), path_segment(id))).await? {
            found = true;
            println!("{}", if router.json { entry.to_string() } else { plain(&format!("{entry:#}")) });
        }
    }
    if found { Ok(()) } else { bail!("the registry has nothing with the id `{id}`") }
}
