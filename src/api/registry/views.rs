//! Entries as the API shows them. The fields that Agent Registry does not have say so.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::RegistryRequest;
use crate::{
    access::Protected,
    api::a2a::published_card,
    model::{
        Timestamp,
        a2a::{Card, card_faults},
        agent::{self, Activity, Status, Visibility},
        catalog::{self, Frontmatter, Interface, Kind, SkillState},
        json::Json,
    },
    registry::Item,
};

pub const CARD: &str = "A2A_AGENT_CARD";
pub const TOOLS: &str = "TOOL_SPEC";
pub const NO_SPEC: &str = "NO_SPEC";

#[derive(Serialize, JsonSchema)]
pub struct Operation {
    pub name: String,
    pub done: bool,
    pub response: Resource,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "@type")]
pub enum Resource {
    #[serde(rename = "type.googleapis.com/google.cloud.agentregistry.v1.Service")]
    Service(Service),
    #[serde(rename = "type.googleapis.com/google.cloud.agentregistry.v1.Skill")]
    Skill(Skill),
    #[serde(rename = "type.googleapis.com/google.cloud.agentregistry.v1.SkillRevision")]
    Revision(SkillRevision),
    #[serde(rename = "type.googleapis.com/google.protobuf.Empty")]
    Empty {},
}

impl Resource {
    pub fn name(&self) -> &str {
        match self {
            Self::Service(Service { head, .. }) | Self::Skill(Skill { head, .. }) => &head.name,
            Self::Revision(revision) => &revision.name,
            Self::Empty {} => "",
        }
    }
}

#[skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Head {
    name: String,
    uid: String,
    display_name: String,
    description: String,
    create_time: Timestamp,
    update_time: Timestamp,
    /// Ours.
    visibility: Visibility,
    /// Ours. For what is read from a URL, how the last reading went.
    health: Option<Health>,
}

#[skip_serializing_none]
#[derive(Serialize, JsonSchema)]
struct Health {
    healthy: bool,
    error: Option<String>,
    /// When it began to fail.
    since: Option<Timestamp>,
}

#[skip_serializing_none]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// A2A_AGENT_CARD for an agent, TOOL_SPEC or NO_SPEC for an MCP server, and NO_SPEC for an endpoint.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// The card, or the result of `tools/list`. An MCP server with TOOL_SPEC and no content is asked for its tools.
    pub content: Option<Json>,
    /// Ours. Where the router reads an agent's card, now and from time to time. It heartbeats `content`.
    pub card_url: Option<String>,
}

fn spec(kind: &str, content: Option<Json>) -> Spec {
    Spec { kind: Some(kind.to_owned()), content, card_url: None }
}

#[skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    #[serde(flatten)]
    head: Head,
    agent_id: String,
    version: String,
    protocols: Vec<Protocol>,
    skills: Vec<agent::Skill>,
    card: Spec,
    /// Ours, as are the fields below. Where to call it through the router.
    url: String,
    status: Status,
    activity: Activity,
    /// Why the router cannot call it.
    obstacle: Option<String>,
    /// How its card departs from the specification.
    warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Protocol {
    #[serde(rename = "type")]
    kind: &'static str,
    protocol_version: String,
    interfaces: Vec<Interface>,
}

#[derive(Serialize, JsonSchema)]
struct HeldCredentials {
    #[serde(rename = "type")]
    kind: String,
    origin: String,
}

/// An MCP server or an endpoint.
#[skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Server {
    #[serde(flatten)]
    head: Head,
    mcp_server_id: Option<String>,
    endpoint_id: Option<String>,
    interfaces: Vec<Interface>,
    /// As the server lists them, with their schemas.
    tools: Option<Vec<Json>>,
}

#[skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    #[serde(flatten)]
    head: Head,
    registry_resource: String,
    /// For an agent, where to call it through the router.
    interfaces: Vec<Interface>,
    agent_spec: Option<Spec>,
    mcp_server_spec: Option<Spec>,
    endpoint_spec: Option<Spec>,
    /// Ours. Which kind the router holds for it, if any.
    credentials: Option<HeldCredentials>,
    /// Ours.
    warnings: Vec<String>,
}

#[skip_serializing_none]
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "RegistrySkill")]
pub struct Skill {
    #[serde(flatten)]
    head: Head,
    skill_id: String,
    #[serde(rename = "type")]
    kind: &'static str,
    state: String,
    target_state: SkillState,
    default_revision: Option<String>,
    frontmatter: Option<Frontmatter>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SkillRevision {
    name: String,
    uid: String,
    create_time: Timestamp,
    state: &'static str,
    frontmatter: Frontmatter,
    sha256_hash: String,
    size_bytes: String,
    /// Ours.
    warnings: Vec<String>,
}

fn raw(text: Option<&String>) -> Option<Json> {
    serde_json::from_str(text?).ok()
}

fn protocols(card: &Card) -> Vec<Protocol> {
    let mut protocols = Vec::<Protocol>::new();
    for offer in card.offers() {
        let Some(protocol_binding) = offer.binding else { continue };
        let interface = Interface { url: offer.url, protocol_binding };
        match protocols.iter_mut().find(|known| known.protocol_version == offer.version) {
            Some(known) if known.interfaces.contains(&interface) => {}
            Some(known) => known.interfaces.push(interface),
            None => protocols.push(Protocol {
                kind: "A2A_AGENT",
                protocol_version: offer.version,
                interfaces: vec![interface],
            }),
        }
    }
    protocols
}

impl RegistryRequest {
    fn head(&self, collection: &str, item: &Item) -> Head {
        let (target, [create_time, update_time]) = (item.target(), item.times());
        let health = || {
            let (error, since) = self.registry().refresh_failure(item).map(|it| (it.error.clone(), it.since)).unzip();
            Health { healthy: error.is_none(), error, since }
        };
        Head {
            name: self.name(collection, target.id),
            uid: item.uid().to_string(),
            display_name: item.name().to_owned(),
            description: item.description().to_owned(),
            create_time,
            update_time,
            visibility: if target.private { Visibility::Private } else { Visibility::Public },
            health: item.is_refreshed().then(health),
        }
    }

    /// A remote agent shows the card that it gave. Any other has no URL but the router's, and shows the router's card.
    pub(super) fn agent(&self, item: &Item) -> Option<Agent> {
        let Item::Agent(profile) = item else { return None };
        let (agent, entry) = (&profile.agent, self.api.services.directory.entry_of(&profile.key()));
        let given = raw(agent.card.as_ref().filter(|_| agent.is_remote()));
        let warnings = given.as_ref().map(|card| card_faults(card.get())).unwrap_or_default();
        let content = given.unwrap_or_else(|| Json::of(&published_card(&self.api.settings, profile, true)));
        let card = Card::parse(content.get()).ok();
        Some(Agent {
            head: self.head("agents", item),
            agent_id: agent.id.to_string(),
            version: Card::version_of(card.as_ref()).to_owned(),
            protocols: card.as_ref().map(protocols).unwrap_or_default(),
            skills: agent.complete_skills(),
            card: spec(CARD, Some(content)),
            url: self.api.settings.agent_url(&agent.id),
            status: entry.as_ref().map_or(Status::Down, |entry| entry.status()),
            activity: entry.map(|entry| entry.activity()).unwrap_or_default(),
            obstacle: self.registry().obstacle(agent).map(|obstacle| obstacle.message),
            warnings,
        })
    }

    pub(super) fn server(&self, item: &Item) -> Option<Server> {
        let Item::Service(service) = item else { return None };
        let id_if = |kind| (service.kind == kind).then(|| service.label.id.clone());
        Some(Server {
            head: self.head(service.kind.collection(), item),
            mcp_server_id: id_if(Kind::McpServer),
            endpoint_id: id_if(Kind::Endpoint),
            interfaces: service.interfaces.clone(),
            tools: service.tools.clone(),
        })
    }

    pub(super) fn service(&self, item: &Item) -> Service {
        #[derive(Serialize)]
        struct Listed<'a> {
            tools: &'a [Json],
        }
        let (head, target) = (self.head("services", item), item.target());
        let (interfaces, agent_spec, mcp_server_spec, endpoint_spec, warnings) = Default::default();
        let registry_resource = self.name(target.kind.collection(), target.id);
        let credentials =
            item.credentials().map(|it| HeldCredentials { kind: it.kind.clone(), origin: it.origin.clone() });
        let mut view = Service {
            head,
            registry_resource,
            interfaces,
            agent_spec,
            mcp_server_spec,
            endpoint_spec,
            credentials,
            warnings,
        };
        match item {
            Item::Agent(profile) => {
                let agent = &profile.agent;
                // The URL may hold a key.
                let manages = self.api.services.access.allows(Some(&self.who), crate::access::Action::Manage, item);
                let card_url = agent.card_url.clone().filter(|_| manages);
                view.agent_spec = Some(Spec { card_url, ..spec(CARD, raw(agent.card.as_ref())) });
                let url = self.api.settings.agent_url(&agent.id);
                view.interfaces.push(Interface { url, protocol_binding: Default::default() });
                view.warnings = agent.card.as_deref().map(card_faults).unwrap_or_default();
                view.warnings
                    .extend(self.registry().obstacle(agent).map(|it| format!("the router cannot call it: {it}")));
            }
            Item::Service(service) => {
                view.interfaces.clone_from(&service.interfaces);
                match (service.kind, &service.tools) {
                    (Kind::Endpoint, _) => view.endpoint_spec = Some(spec(NO_SPEC, None)),
                    (_, None) => view.mcp_server_spec = Some(spec(NO_SPEC, None)),
                    (_, Some(tools)) => {
                        view.mcp_server_spec = Some(spec(TOOLS, (!service.live).then(|| Json::of(&Listed { tools }))))
                    }
                }
            }
            Item::Skill(_) => {}
        }
        view
    }

    fn revision_name(&self, skill: &catalog::Skill, id: &str) -> String {
        format!("{}/revisions/{id}", self.name("skills", &skill.label.id))
    }

    pub(super) fn skill(&self, skill: &std::sync::Arc<catalog::Skill>) -> Skill {
        Skill {
            head: self.head("skills", &Item::Skill(skill.clone())),
            skill_id: skill.label.id.clone(),
            kind: "SIMPLE",
            state: format!("STATE_{}", skill.state.word()),
            target_state: skill.state,
            default_revision: skill.default_revision.as_ref().map(|id| self.revision_name(skill, id)),
            frontmatter: skill.frontmatter().cloned(),
        }
    }

    pub(super) fn revision(&self, skill: &catalog::Skill, revision: &catalog::Revision) -> SkillRevision {
        SkillRevision {
            name: self.revision_name(skill, &revision.id),
            uid: revision.uid.to_string(),
            create_time: revision.created_at,
            state: "ACTIVE",
            frontmatter: revision.frontmatter.clone(),
            sha256_hash: revision.sha256.clone(),
            size_bytes: revision.bytes.to_string(),
            warnings: revision.warnings.clone(),
        }
    }
}
