//! Reads an agent card of 1.0 or 0.3. It accepts whatever has one meaning.

use serde::{Deserialize, Serialize};

use super::Dialect;
use crate::model::{
    AgentId, Error, Result,
    agent::{AgentSpec, Skill},
    json::{self, Json},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    JsonRpc,
    Http,
    Grpc,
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
    pub version: Option<String>,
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
    params: Option<serde_json::Map<String, serde_json::Value>>,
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
        json::parse(text, "card")
    }

    pub fn streams(&self) -> bool {
        self.capabilities.as_ref().is_some_and(|can| can.streaming == Some(true))
    }

    pub fn extensions(&self) -> Option<&[Extension]> {
        self.capabilities.as_ref()?.extensions.as_deref()
    }

    /// The first of its interfaces that we speak.
    pub fn interface(&self) -> Result<Interface> {
        let (transport, protocol_version) = (self.preferred_transport.clone(), self.protocol_version.clone());
        let main = self.url.clone().map(|url| Listed {
            url,
            protocol_binding: None,
            transport,
            protocol_version,
            tenant: None,
        });
        let current = self.supported_interfaces.iter().flatten().map(|listed| (listed, "1.0"));
        let legacy = main.iter().chain(self.additional_interfaces.iter().flatten()).map(|listed| (listed, "0.3"));
        let spoken = |(listed, usual): (&Listed, &str)| {
            let is_legacy = listed.protocol_version.as_deref().unwrap_or(usual).starts_with("0.");
            let name = listed.protocol_binding.as_deref().or(listed.transport.as_deref()).unwrap_or("JSONRPC");
            let (binding, legacy) = match &*name.to_uppercase().replace(['-', '_', '+'], "") {
                "JSONRPC" => (Binding::JsonRpc, Dialect::LegacyRpc),
                "HTTPJSON" | "REST" => (Binding::Http, Dialect::LegacyHttp),
                "GRPC" if !is_legacy => (Binding::Grpc, Dialect::Current),
                _ => return None,
            };
            let (dialect, tenant) = (
                if is_legacy { legacy } else { Dialect::Current },
                listed.tenant.clone().filter(|tenant| !tenant.is_empty()),
            );
            // For gRPC, cards often give only a host and a port.
            let scheme = match &*listed.url {
                url if binding != Binding::Grpc || url.contains("://") => "",
                url if url.ends_with(":443") || !url.contains(':') => "https://",
                _ => "http://",
            };
            Some(Interface { url: format!("{scheme}{}", listed.url), binding, dialect, tenant })
        };
        current
            .chain(legacy)
            .find_map(spoken)
            .ok_or_else(|| Error::field("card.supportedInterfaces", "has no JSONRPC, HTTP+JSON or 1.0 GRPC interface"))
    }
}

impl AgentSpec {
    /// The profile of the agent that a card describes.
    pub fn from_card(id: AgentId, text: &str) -> Result<Self> {
        let card = Card::parse(text)?;
        card.interface()?;
        let text = json::parse::<Json>(text, "card")?.get().to_owned();
        Ok(Self { description: card.description, skills: card.skills, card: Some(text), ..Self::named(id, card.name) })
    }
}
