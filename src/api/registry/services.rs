//! `services`: how users add, change and remove remote agents, MCP servers and endpoints.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    RegistryRequest, add,
    patch::{FieldChange, Mask, Naming},
    views::{CARD, NO_SPEC, Operation, Resource, Spec, TOOLS},
};
use crate::{
    access::{Action, Protected, Target},
    api::openapi::{Nothing, Routes},
    model::{
        AgentId, Code, Error, Result,
        catalog::{self, Interface, Kind, Label},
        credentials::{Credentials, Sealed},
    },
    registry::{CardSource, CredentialsChange, Item, RemoteAgent, ToolSource},
};

const SPECS: [&str; 3] = ["agentSpec", "mcpServerSpec", "endpointSpec"];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Creation {
    /// For an agent, its id on the router too.
    #[serde(alias = "service_id")]
    service_id: AgentId,
}

/// It has exactly one of the three specs.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ServiceInput {
    #[serde(alias = "display_name")]
    display_name: Option<String>,
    description: Option<String>,
    visibility: Option<crate::model::agent::Visibility>,
    /// Ours. What the router shows to the agent or the MCP server. They are never returned.
    credentials: Option<Credentials>,
    /// For an MCP server or an endpoint. An agent has those of its card.
    interfaces: Option<Vec<Interface>>,
    #[serde(alias = "agent_spec")]
    agent_spec: Option<Spec>,
    #[serde(alias = "mcp_server_spec")]
    mcp_server_spec: Option<Spec>,
    #[serde(alias = "endpoint_spec")]
    endpoint_spec: Option<Spec>,
}

pub(super) fn routes(routes: &mut Routes) {
    add(routes, "POST services", "Adds an agent by its card, an MCP server or an endpoint", create);
    add(routes, "GET services/{id}", "Gets a service", async |call: RegistryRequest, _: Nothing, _: Nothing| {
        Ok(call.service(&call.whole_service(Action::Find, &call.id).await?))
    });
    add(routes, "PATCH services/{id}", "Changes a service, and reads again what it has from a URL", patch);
    add(routes, "DELETE services/{id}", "Removes a service. An agent's open tasks fail", delete);
}

impl ServiceInput {
    fn naming(&mut self) -> Naming {
        Naming {
            display_name: self.display_name.take(),
            description: self.description.take(),
            visibility: self.visibility,
        }
    }

    fn spec(&mut self) -> Result<Option<(Kind, Spec)>> {
        let specs = [self.agent_spec.take(), self.mcp_server_spec.take(), self.endpoint_spec.take()];
        let mut given = Kind::ALL.into_iter().zip(specs).filter_map(|(kind, spec)| Some((kind, spec?)));
        let first = given.next();
        given.next().map_or(Ok(first), |_| Err(one_spec()))
    }
}

fn credentials_change(given: FieldChange<Credentials>, before: Option<Box<Sealed>>) -> CredentialsChange {
    match given {
        FieldChange::Keep => CredentialsChange::Same(before),
        FieldChange::Clear => CredentialsChange::Same(None),
        FieldChange::Set(credentials) => CredentialsChange::New(credentials),
    }
}

fn one_spec() -> Error {
    Code::InvalidCommand.because(format!("a service has exactly one of {}", SPECS.join(", ")))
}

fn card(Spec { kind, content, card_url }: Spec) -> Result<CardSource> {
    match (card_url, content) {
        _ if kind.is_some_and(|kind| kind != CARD) => {
            Err(Error::field("agentSpec.type", format!("must be {CARD}; what has no card can be an `endpointSpec`")))
        }
        (Some(url), _) => Ok(CardSource::Url(url)),
        (None, Some(card)) => Ok(CardSource::Text(card.get().to_owned())),
        (None, None) => Err(Error::field("agentSpec", "needs `content` or `cardUrl`")),
    }
}

fn tools(of: Kind, Spec { kind, content, .. }: Spec) -> Result<ToolSource> {
    let content = content.filter(|content| content.get() != "{}");
    match (of, kind.as_deref(), content) {
        (Kind::McpServer, None | Some(TOOLS), content) => Ok(content.map_or(ToolSource::Live, ToolSource::List)),
        (_, None | Some(NO_SPEC), None) => Ok(ToolSource::None),
        (_, None | Some(NO_SPEC), Some(_)) => {
            Err(Error::field(SPECS[of as usize], "has `content`, which NO_SPEC has not"))
        }
        (Kind::McpServer, ..) => Err(Error::field("mcpServerSpec.type", format!("must be {TOOLS} or {NO_SPEC}"))),
        _ => Err(Error::field("endpointSpec.type", format!("must be {NO_SPEC}"))),
    }
}

async fn create(
    call: RegistryRequest,
    Creation { service_id }: Creation,
    mut given: ServiceInput,
) -> Result<Operation> {
    let (registry, mut label) = (call.registry(), Label::new(service_id.as_str(), &call.who.user));
    given.naming().label(&Mask::default(), &mut label)?;
    let credentials = credentials_change(given.credentials.take().map_or(FieldChange::Keep, FieldChange::Set), None);
    let item = match given.spec()?.ok_or_else(one_spec)? {
        (Kind::Agent, spec) => {
            let Label { display_name: name, description, private, .. } = label;
            registry
                .add_agent(
                    &call.who,
                    service_id,
                    RemoteAgent { card: card(spec)?, name, description, private, credentials },
                )
                .await?
        }
        (kind, spec) => {
            let interfaces = given.interfaces.unwrap_or_default();
            let mut service = catalog::Service {
                label,
                kind,
                interfaces,
                tools: None,
                live: false,
                credentials: None,
                is_abridged: false,
            };
            registry.set_credentials(&mut service, credentials)?;
            registry.add_service(&call.who, service, tools(kind, spec)?).await?
        }
    };
    call.audit("service.create", &item.key());
    Ok(call.done(Resource::Service(call.service(&item))))
}

async fn patch(call: RegistryRequest, mask: Mask, mut given: ServiceInput) -> Result<Operation> {
    let registry = call.registry();
    let before = call.whole_service(Action::Manage, &call.id).await?;
    let (kind, spec) = (before.key().kind, given.spec()?);
    let own = SPECS[kind as usize];
    mask.check(&[&Naming::FIELDS[..], &["interfaces", "credentials", own]].concat())?;
    if spec.as_ref().is_some_and(|(given, _)| *given != kind) {
        return Err(Code::InvalidCommand.because(format!("a service keeps its kind, and this one has `{own}`")));
    }
    let spec = mask.take(own, spec).value().map(|(_, spec)| spec);
    let credentials = mask.take("credentials", given.credentials.take());
    let access = &call.api.services.access;
    if matches!(credentials, FieldChange::Keep)
        && before.credentials().is_some()
        && (spec.is_some() || given.interfaces.is_some())
    {
        // This chooses where the credentials go, which is to use them.
        access.check(&call.who, Action::Call, &before)?;
    }
    let after = match &before {
        Item::Agent(profile) => {
            let mut agent = RemoteAgent::of(&profile.agent)?;
            given.naming().apply(&mask, &mut agent.name, &mut agent.description, &mut agent.private)?;
            agent.card = spec.map(card).transpose()?.unwrap_or(agent.card);
            agent.credentials = credentials_change(credentials, profile.agent.credentials.clone());
            let has_credentials = !matches!(agent.credentials, CredentialsChange::Same(None));
            access.check_change(
                &call.who,
                profile,
                &Target { private: agent.private, has_credentials, ..profile.target() },
            )?;
            Some(registry.change_agent(profile, agent).await?)
        }
        Item::Service(before) => {
            let mut service = catalog::Service::clone(before);
            given.naming().label(&mask, &mut service.label)?;
            match mask.take("interfaces", given.interfaces) {
                FieldChange::Keep => {}
                change => service.interfaces = change.value().unwrap_or_default(),
            }
            registry.set_credentials(&mut service, credentials_change(credentials, before.credentials.clone()))?;
            access.check_change(&call.who, before, &service)?;
            registry.load_tools(&mut service, spec.map(|spec| tools(kind, spec)).transpose()?).await?;
            registry.replace_service(before, Some(service)).await?
        }
        Item::Skill(_) => None,
    };
    let after = after.unwrap_or(before);
    call.audit("service.change", &after.key());
    registry.note_health(&after, None).await?;
    Ok(call.done(Resource::Service(call.service(&after))))
}

async fn delete(call: RegistryRequest, _: Nothing, _: Nothing) -> Result<Operation> {
    let item = call.registry().find_service(&call.who, Action::Manage, &call.id)?;
    match item.clone() {
        Item::Agent(profile) => call.api.services.remove_agent(profile).await?,
        Item::Service(service) => _ = call.registry().replace_service(&service, None).await?,
        Item::Skill(_) => {}
    }
    call.audit("service.remove", &item.key());
    Ok(call.done(Resource::Empty {}))
}
