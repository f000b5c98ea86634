//! Lists and searches.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    RegistryRequest, add,
    views::{Agent, Server, Service, Skill},
};
use crate::{
    access::Action,
    api::openapi::{Nothing, Routes},
    model::{
        Code, Error, Result,
        advice::{Hit, Ranker},
        agent::{Activity, Status},
        catalog::{Key, Kind},
        json::{self, Json},
        limits,
        query::Query,
    },
    registry::{Item, Page, Search},
};

const USUAL_PAGE: usize = 20;
const LARGEST_PAGE: usize = 100;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Listing {
    /// Words, `field:word`, `field=value`, a trailing `*`, AND, OR, NOT and parentheses.
    #[serde(alias = "search_string")]
    search_string: Option<String>,
    /// In the same language. An entry must match both.
    filter: Option<String>,
    /// With SEMANTIC, `searchString` is plain text, and there is one page, best first.
    #[serde(alias = "search_type")]
    search_type: Option<SearchType>,
    /// 20 by default, and at most 100.
    #[serde(alias = "page_size")]
    page_size: Option<usize>,
    #[serde(alias = "page_token")]
    pub page_token: Option<String>,
    /// A common slip for `searchString`, which would otherwise match everything.
    #[serde(alias = "q")]
    #[schemars(skip)]
    query: Option<String>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum SearchType {
    #[serde(alias = "SEARCH_TYPE_UNSPECIFIED")]
    Keyword,
    Semantic,
}

impl Listing {
    pub fn size(&self) -> usize {
        page_size(self.page_size)
    }
}

fn page_size(given: Option<usize>) -> usize {
    given.filter(|size| *size > 0).map_or(USUAL_PAGE, |size| size.min(LARGEST_PAGE))
}

pub(super) fn bad_token() -> Error {
    Error::field("pageToken", "is not a `nextPageToken` from this router")
}

pub(super) fn routes(routes: &mut Routes) {
    macro_rules! collection {
        ($page:ident { $field:ident: $view:ty }, $name:literal, $kind:expr, $show:expr) => {{
            #[skip_serializing_none]
            #[derive(Serialize, JsonSchema)]
            #[serde(rename_all = "camelCase")]
            struct $page {
                #[schemars(with = "Vec<Shown>")]
                $field: Vec<Json>,
                next_page_token: Option<String>,
            }
            type Shown = $view;
            async fn page(call: RegistryRequest, listing: Listing) -> Result<$page> {
                let ($field, next_page_token) = call.page::<Shown>($kind, listing, $show).await?;
                Ok($page { $field, next_page_token })
            }
            let by_query = |call, listing, _: Nothing| page(call, listing);
            add(routes, concat!("GET ", $name), concat!("Lists ", $name, ", in the order of their ids"), by_query);
            add(routes, concat!("GET ", $name, ":search"), concat!("Searches ", $name), by_query);
            add(
                routes,
                concat!("POST ", $name, ":search"),
                concat!("Searches ", $name),
                |call, _: Nothing, listing| page(call, listing),
            );
        }};
    }
    collection!(AgentPage { agents: Agent }, "agents", Some(Kind::Agent), RegistryRequest::agent);
    collection!(McpServerPage { mcp_servers: Server }, "mcpServers", Some(Kind::McpServer), RegistryRequest::server);
    collection!(EndpointPage { endpoints: Server }, "endpoints", Some(Kind::Endpoint), RegistryRequest::server);
    collection!(ServicePage { services: Service }, "services", None, |call, item| Some(call.service(item)));
    collection!(SkillPage { skills: Skill }, "skills", Some(Kind::Skill), |call, item| match item {
        Item::Skill(skill) => Some(call.skill(skill)),
        _ => None,
    });
    add(routes, "POST entries:search", "Ranks agents, tools and skills together", |call, _: Nothing, asked| {
        ranked(call, asked)
    });
}

impl RegistryRequest {
    /// The entries, and the token of the next page.
    async fn page<T: Serialize>(
        &self,
        kind: Option<Kind>,
        listing: Listing,
        show: fn(&Self, &Item) -> Option<T>,
    ) -> Result<(Vec<Json>, Option<String>)> {
        if listing.query.is_some() {
            return Err(Error::field("query", "is called `searchString` here"));
        }
        let text = listing.search_string.as_deref().unwrap_or_default();
        let (filter, limit) = (Query::parse(listing.filter.as_deref().unwrap_or_default(), "filter")?, listing.size());
        let is_ranked = listing.search_type == Some(SearchType::Semantic) && !text.trim().is_empty();
        let Page { items, has_more } = if is_ranked {
            let kinds = kind.map_or(Kind::ALL.into(), |kind| vec![kind]);
            let (_, hits) = self.api.services.decision.search(&self.who, text, kinds, LARGEST_PAGE).await?;
            let only = Some(hits.into_iter().map(|hit| hit.subject.key).collect());
            let page = self
                .registry()
                .search(Some(self.who.clone()), Search { kind, query: filter, only, after: None, limit })
                .await?;
            Page { has_more: false, ..page }
        } else {
            let query = Query::All(vec![Query::parse(text, "searchString")?, filter]);
            let after = |token: &String| serde_json::from_slice::<Key>(&hex::decode(token).ok()?).ok();
            let token = listing.page_token.as_ref().filter(|token| !token.is_empty());
            let after = token.map(|token| after(token).ok_or_else(bad_token)).transpose()?;
            self.registry().search(Some(self.who.clone()), Search { kind, query, only: None, after, limit }).await?
        };
        let (mut shown, mut bytes, mut last) = (Vec::new(), 0, None);
        let mut items = items.iter().peekable();
        while let Some(item) = items.next_if(|_| bytes < limits::FRAME_BYTES) {
            last = Some(item);
            let view = match self.registry().whole(item.clone()).await {
                Err(error) if error.code != Code::Unavailable => continue,
                whole => Json::of(&show(self, &whole?)),
            };
            bytes += view.get().len();
            shown.push(view);
        }
        let goes_on = !is_ranked && (has_more || items.peek().is_some());
        Ok((shown, last.filter(|_| goes_on).map(|last| hex::encode(json::encode(&last.key())))))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ranked {
    /// What is needed, in plain Spanish or English.
    #[serde(alias = "search_string")]
    pub search_string: String,
    /// By default, all. A tool is of the kind `mcpServer`.
    #[serde(default)]
    pub kinds: Vec<Kind>,
    /// 20 by default, and at most 100.
    #[serde(alias = "page_size")]
    pub page_size: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct Found {
    ranker: Ranker,
    /// Best first.
    results: Vec<Match>,
}

#[skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Match {
    kind: Kind,
    id: String,
    /// The resource's name.
    name: String,
    /// Where one of an MCP server's tools fits, its name.
    tool: Option<String>,
    display_name: String,
    description: String,
    score: f64,
    /// Where to call it.
    url: Option<String>,
    status: Option<Status>,
    activity: Option<Activity>,
    /// Why its card or its tools could not be read the last time.
    trouble: Option<String>,
}

pub async fn ranked(call: RegistryRequest, Ranked { search_string, kinds, page_size: size }: Ranked) -> Result<Found> {
    if search_string.trim().is_empty() {
        return Err(Error::field("searchString", "is empty"));
    }
    let (services, kinds) = (&call.api.services, if kinds.is_empty() { Kind::ALL.into() } else { kinds });
    let (ranker, hits) = services.decision.search(&call.who, &search_string, kinds, page_size(size)).await?;
    let show = |Hit { subject, score, description }| {
        let Key { id, kind } = &subject.key;
        let item = call.registry().find(&call.who, Action::Find, *kind, id).ok()?;
        let (url, entry) = match &item {
            Item::Agent(agent) => (Some(call.api.settings.agent_url(agent.id())), services.directory.entry(id)),
            Item::Service(service) => (service.interfaces.first().map(|interface| interface.url.clone()), None),
            Item::Skill(_) => (None, None),
        };
        Some(Match {
            kind: *kind,
            id: id.to_string(),
            name: call.name(kind.collection(), id),
            tool: subject.tool.as_deref().map(str::to_owned),
            display_name: item.name().to_owned(),
            description,
            score,
            url,
            status: entry.as_ref().map(|entry| entry.status()),
            activity: entry.map(|entry| entry.activity()),
            trouble: call.registry().refresh_failure(&item).map(|failure| failure.error.clone()),
        })
    };
    Ok(Found { ranker, results: hits.into_iter().filter_map(show).collect() })
}
