//! Adding and changing the agents that join by their card.

use super::{
    Item, Registry,
    credentials::{CredentialsChange, check_origin, signing},
};
use crate::{
    access::{Action, Protected, Target},
    model::{
        AgentId, Error, Result, UserId,
        a2a::Card,
        agent::{AgentSpec, Profile, Visibility},
        catalog::Kind,
        user::Identity,
    },
    outbound::a2a::{Remote, fetch_card},
};

/// What runs the relays.
#[async_trait::async_trait]
pub trait Relays: Send + Sync {
    /// Registers the agent, and relays for it from this node.
    async fn start(&self, owner: &UserId, agent: AgentSpec) -> Result<()>;
}

pub enum CardSource {
    Text(String),
    /// It is read now, and again from time to time.
    Url(String),
}

/// What a user says of a remote agent. Without a name or a description of its own, it has its card's.
pub struct RemoteAgent {
    pub card: CardSource,
    pub name: Option<String>,
    pub description: Option<String>,
    pub private: bool,
    pub credentials: CredentialsChange,
}

impl RemoteAgent {
    pub fn of(agent: &AgentSpec) -> Result<Self> {
        let (card, text) = (Card::of(agent)?, || CardSource::Text(agent.card.clone().unwrap_or_default()));
        Ok(Self {
            card: agent.card_url.clone().map_or_else(text, CardSource::Url),
            name: Some(agent.name.clone()).filter(|name| *name != card.name),
            description: agent.description.clone().filter(|_| agent.description != card.description),
            private: agent.is_private(),
            credentials: CredentialsChange::Same(agent.credentials.clone()),
        })
    }
}

impl Registry {
    pub async fn add_agent(&self, who: &Identity, id: AgentId, given: RemoteAgent) -> Result<Item> {
        self.check_free(id.as_str())?;
        let has_credentials = matches!(given.credentials, CredentialsChange::New(_));
        let target =
            Target { kind: Kind::Agent, id: id.as_str(), owner: &who.user, private: given.private, has_credentials };
        self.access.check(who, Action::Register, &target)?;
        let agent = self.describe(&id, &target, given).await?;
        self.register(&who.user, agent).await
    }

    /// `before` is the agent as it is now. Nothing is written unless something differs.
    pub async fn change_agent(&self, before: &Profile, given: RemoteAgent) -> Result<Item> {
        let agent = self.describe(before.id(), &before.target(), given).await?;
        // Reading a card takes time, and what was removed meanwhile must not come back.
        let now = self.directory.entry_of(&before.key()).ok_or_else(|| Error::unknown_agent(before.id()))?.profile;
        let now = self.directory.whole(&now).await?;
        match () {
            () if now.agent != before.agent => Err(Error::unavailable("the agent was changed meanwhile; try again")),
            () if now.agent == agent => Ok(Item::Agent(now)),
            () => self.register(&before.owner, agent).await,
        }
    }

    /// Why calls to a remote agent cannot work, if that shows without trying.
    pub fn obstacle(&self, agent: &AgentSpec) -> Option<Error> {
        agent.is_remote().then(|| Card::of(agent).and_then(|card| self.outbound.check(&card.interface()?.url)).err())?
    }

    /// A client of a remote agent, with its credentials.
    pub fn remote(&self, owner: &UserId, agent: &AgentSpec) -> Result<Remote> {
        let outbound =
            signing(&self.outbound, &self.access, &Target::agent(agent, owner), agent.credentials.as_deref());
        Remote::new(outbound, &Card::of(agent)?)
    }

    async fn describe(&self, id: &AgentId, target: &Target<'_>, given: RemoteAgent) -> Result<AgentSpec> {
        let url_in =
            |card: &str| Card::parse(card).and_then(|card| card.interface()).map(|it| it.url).unwrap_or_default();
        let (credentials, text, card_url) = match given.card {
            CardSource::Text(text) => (self.seal(target, given.credentials, &url_in(&text))?, text, None),
            CardSource::Url(url) => {
                let sealed = self.seal(target, given.credentials, &url)?;
                let text = fetch_card(&signing(&self.outbound, &self.access, target, sealed.as_deref()), &url).await?;
                (sealed, text, Some(url))
            }
        };
        let agent = Card::describe_agent(id.clone(), &text)?;
        check_origin(credentials.as_deref(), &url_in(&text))?;
        Ok(AgentSpec {
            name: given.name.unwrap_or(agent.name),
            description: given.description.or(agent.description),
            visibility: given.private.then_some(Visibility::Private),
            remote: Some(true),
            card_url,
            credentials,
            ..agent
        })
    }

    /// One that cannot be called is listed all the same, as down.
    async fn register(&self, owner: &UserId, agent: AgentSpec) -> Result<Item> {
        let id = agent.id.clone();
        match self.relays.get().filter(|_| self.obstacle(&agent).is_none()) {
            Some(relays) => relays.start(owner, agent).await?,
            None => self.directory.list(owner, agent).await?,
        }
        self.whole(Item::Agent(self.directory.entry(id.as_str()).ok_or_else(|| Error::unknown_agent(&id))?.profile))
            .await
    }
}
