//! Adding, changing and removing MCP servers and endpoints.

use super::{
    Item, Registry,
    credentials::{CredentialsChange, check_origin, signing},
    replicated_table::Replicated,
    taken,
};
use crate::{
    access::{Action, Protected, Target},
    mesh::Method,
    model::{
        Error, Result, Timestamp,
        catalog::{Kind, Service, read_tools},
        json::Json,
        user::Identity,
    },
    outbound::mcp,
};

const MOST_INTERFACES: usize = 16;
const SCHEMES: [&str; 6] = ["http", "https", "ws", "wss", "grpc", "grpcs"];
const URL_BYTES: usize = 2048;

pub enum ToolSource {
    None,
    List(Json),
    /// The server itself, now and from time to time.
    Live,
}

impl Replicated for Service {
    const KIND: &str = "service";
    const METHOD: Method = Method::Services;

    fn owned_as(&self) -> Option<Target<'_>> {
        Some(self.target())
    }

    fn resident(self) -> Self {
        self.abridged()
    }
}

impl Registry {
    pub fn set_credentials(&self, service: &mut Service, credentials: CredentialsChange) -> Result<()> {
        if service.kind != Kind::McpServer && matches!(credentials, CredentialsChange::New(_)) {
            return Err(Error::field(
                "credentials",
                "are for agents and MCP servers, since the router calls nothing else",
            ));
        }
        let url = service.interfaces.first().map_or("", |interface| &interface.url);
        service.credentials = self.seal(&service.target(), credentials, url)?;
        check_origin(service.credentials.as_deref(), url)
    }

    /// Checks the interfaces, and gives the service its tools.
    pub async fn load_tools(&self, service: &mut Service, tools: Option<ToolSource>) -> Result<()> {
        if service.interfaces.len() > MOST_INTERFACES {
            return Err(Error::field("interfaces", format!("has more than {MOST_INTERFACES}")));
        }
        if service.kind == Kind::Endpoint && service.interfaces.is_empty() {
            return Err(Error::field("interfaces", "an endpoint needs one"));
        }
        for (index, interface) in service.interfaces.iter().enumerate() {
            // Everyone reads it, so it must hold no password, and must be safe to show as a link.
            let url = url::Url::parse(&interface.url).ok().filter(|_| interface.url.len() <= URL_BYTES);
            if !url.is_some_and(|url| {
                SCHEMES.contains(&url.scheme())
                    && url.has_host()
                    && url.username().is_empty()
                    && url.password().is_none()
            }) {
                let fault = "must be an http, ws or grpc URL with no login, like https://example.com/mcp";
                return Err(Error::field(format!("interfaces[{index}].url"), fault));
            }
        }
        (service.tools, service.live) = match tools.or(service.live.then_some(ToolSource::Live)) {
            None => return Ok(()),
            Some(ToolSource::None) => (None, false),
            Some(ToolSource::List(list)) => (Some(read_tools(list.get(), "mcpServerSpec.content")?), false),
            Some(ToolSource::Live) => {
                let missing =
                    || Error::field("interfaces", "needs the server's URL, unless `mcpServerSpec` has `content`");
                let outbound = signing(&self.outbound, &self.access, &service.target(), service.credentials.as_deref());
                let listed = mcp::list_tools(&outbound, &service.interfaces.first().ok_or_else(missing)?.url).await?;
                (Some(read_tools(listed.get(), "the server's tools")?), true)
            }
        };
        Ok(())
    }

    pub async fn add_service(&self, who: &Identity, mut service: Service, tools: ToolSource) -> Result<Item> {
        self.access.check(who, Action::Register, &service)?;
        self.check_free(&service.label.id)?;
        self.load_tools(&mut service, Some(tools)).await?;
        let id = &service.label.id;
        self.services.change(id, |stored| stored.map_or_else(|| Ok(Some(service.clone())), |_| Err(taken(id)))).await?;
        Ok(Item::Service(service.into()))
    }

    /// Puts `after` in the place of `before`, unless that has been changed since. `None` removes it.
    pub async fn replace_service(&self, before: &Service, mut after: Option<Service>) -> Result<Option<Item>> {
        if after.as_ref() != Some(before) {
            after.iter_mut().for_each(|after| after.label.updated_at = Timestamp::now());
            let replace = |stored: Option<Service>| match stored.filter(|stored| stored.label.uid == before.label.uid) {
                None => Err(before.kind.unknown(&before.label.id)),
                Some(stored) if stored == *before || after.is_none() => Ok(after.clone()),
                Some(_) => Err(Error::unavailable("the service was changed meanwhile; try again")),
            };
            self.services.change(&before.label.id, replace).await?;
        }
        Ok(after.map(|after| Item::Service(after.into())))
    }
}
