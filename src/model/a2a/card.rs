//! Reads an agent card of 1.0 or 0.3. It accepts whatever has one meaning.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Dialect;
use crate::model::{
    AgentId, Error, Result,
    agent::{AgentSpec, Skill},
    json::{self, Json},
};

/// It is serialised as the registry spells it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub enum Binding {
    #[default]
    #[serde(rename = "JSONRPC", alias = "PROTOCOL_BINDING_UNSPECIFIED")]
    JsonRpc,
    #[serde(rename = "HTTP_JSON", alias = "HTTP+JSON")]
    Http,
    #[serde(rename = "GRPC")]
    Grpc,
}

impl Binding {
    pub const ALL: [Self; 3] = [Self::JsonRpc, Self::Http, Self::Grpc];

    pub fn named(name: &str) -> Option<Self> {
        match &*name.to_uppercase().replace(['-', '_', '+', ' '], "") {
            "JSONRPC" => Some(Self::JsonRpc),
            "HTTPJSON" | "REST" => Some(Self::Http),
            "GRPC" => Some(Self::Grpc),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        ["JSONRPC", "HTTP_JSON", "GRPC"][self as usize]
    }
}

/// An interface as a card lists it.
pub struct Offer {
    pub url: String,
    /// `None` if it is none of A2A's.
    pub binding: Option<Binding>,
    /// Major and minor.
    pub version: String,
    tenant: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Interface {
    pub url: String,
    pub binding: Binding,
    pub dialect: Dialect,
    pub tenant: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    pub name: String,
    pub description: Option<String>,
    version: Option<String>,
    pub skills: Option<Vec<Skill>>,
    pub default_input_modes: Option<Vec<String>>,
    pub default_output_modes: Option<Vec<String>>,
    capabilities: Option<Capabilities>,
    supported_interfaces: Option<Vec<Listed>>,
    url: Option<String>,
    preferred_transport: Option<String>,
    protocol_version: Option<String>,
    additional_interfaces: Option<Vec<Listed>>,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Extension {
    uri: Option<String>,
    description: Option<String>,
    required: Option<bool>,
    params: Option<serde_json::Map<String, Value>>,
}

#[derive(Debug, Clone, Deserialize)]
struct Capabilities {
    streaming: Option<bool>,
    extensions: Option<Vec<Extension>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    url: String,
    protocol_binding: Option<String>,
    transport: Option<String>,
    protocol_version: Option<String>,
    tenant: Option<String>,
}

impl Card {
    pub fn parse(text: &str) -> Result<Self> {
        json::check_values(text)?;
        let mut card: serde_json::Map<String, Value> = json::parse(text, "card")?;
        for version in ["version", "protocolVersion"] {
            card.entry(version)
                .and_modify(|given| *given = given.as_number().map_or(given.clone(), |it| it.to_string().into()));
        }
        let skills = card.get_mut("skills").and_then(Value::as_array_mut).into_iter().flatten();
        skills.filter_map(Value::as_object_mut).for_each(|skill| skill.retain(|_, value| !value.is_null()));
        let card: Self = json::parse(&json::encode(&card), "card")?;
        if card.name.trim().is_empty() { Err(Error::field("card.name", "is empty")) } else { Ok(card) }
    }

    /// A card's name, version and interfaces alone, if that is shorter.
    pub fn outline(text: &str) -> String {
        const KEPT: [&str; 7] = [
            "name",
            "version",
            "supportedInterfaces",
            "url",
            "preferredTransport",
            "protocolVersion",
            "additionalInterfaces",
        ];
        let mut fields: std::collections::BTreeMap<String, json::Json> = serde_json::from_str(text).unwrap_or_default();
        fields.retain(|name, _| KEPT.contains(&name.as_str()));
        Some(json::encode(&fields)).filter(|outline| outline.len() < text.len()).unwrap_or_else(|| text.to_owned())
    }

    pub fn of(agent: &AgentSpec) -> Result<Self> {
        Self::parse(agent.card.as_deref().ok_or_else(|| Error::field("card", "is missing"))?)
    }

    /// The version that is published for an agent with this card, or with none.
    pub fn version_of(card: Option<&Self>) -> &str {
        card.and_then(|card| card.version.as_deref()).filter(|version| !version.trim().is_empty()).unwrap_or("1.0.0")
    }

    pub fn streams(&self) -> bool {
        self.capabilities.as_ref().is_some_and(|can| can.streaming == Some(true))
    }

    pub fn extensions(&self) -> Option<&[Extension]> {
        self.capabilities.as_ref()?.extensions.as_deref()
    }

    /// A card of 0.3's shape is taken to speak 0.3, whatever it claims.
    pub fn offers(&self) -> impl Iterator<Item = Offer> {
        let offer = |listed: &Listed, usual: &str| Offer {
            url: listed.url.clone(),
            binding: Binding::named(
                listed.protocol_binding.as_deref().or(listed.transport.as_deref()).unwrap_or("JSONRPC"),
            ),
            version: listed
                .protocol_version
                .as_deref()
                .unwrap_or(usual)
                .split('.')
                .take(2)
                .collect::<Vec<_>>()
                .join("."),
            tenant: listed.tenant.clone().filter(|tenant| !tenant.is_empty()),
        };
        let legacy = self.protocol_version.as_deref().filter(|version| version.starts_with("0.")).unwrap_or("0.3");
        let main = self.url.clone().map(|url| {
            let transport = self.preferred_transport.clone();
            offer(&Listed { url, protocol_binding: None, transport, protocol_version: None, tenant: None }, legacy)
        });
        let current = self.supported_interfaces.iter().flatten().map(move |listed| offer(listed, "1.0"));
        current.chain(main).chain(self.additional_interfaces.iter().flatten().map(move |listed| offer(listed, legacy)))
    }

    /// The first of its interfaces that we speak.
    pub fn interface(&self) -> Result<Interface> {
        let spoken = |Offer { url, binding, version, tenant }| {
            let dialect = match (binding?, version.starts_with("0.")) {
                (_, false) => Dialect::Current,
                (Binding::JsonRpc, true) => Dialect::LegacyRpc,
                (Binding::Http, true) => Dialect::LegacyHttp,
                (Binding::Grpc, true) => return None,
            };
            // For gRPC, cards often give only a host and a port.
            let scheme = match &*url {
                url if binding != Some(Binding::Grpc) || url.contains("://") => "",
                url if url.ends_with(":443") || !url.contains(':') => "https://",
                _ => "http://",
            };
            Some(Interface { url: format!("{scheme}{url}"), binding: binding?, dialect, tenant })
        };
        let none = || Error::field("card.supportedInterfaces", "has no JSONRPC, HTTP+JSON or 1.0 GRPC interface");
        self.offers().find_map(spoken).ok_or_else(none)
    }

    /// The profile of the agent that a card describes.
    pub fn describe_agent(id: AgentId, text: &str) -> Result<AgentSpec> {
        let card = Card::parse(text)?;
        let text = json::parse::<Json>(text, "card")?.get().to_owned();
        Ok(AgentSpec {
            description: card.description,
            skills: card.skills,
            card: Some(text),
            ..AgentSpec::named(id, card.name)
        })
    }
}
