//! The leader's maintenance job: reads again the cards and the tool lists that came from a URL, and notes which cannot be read.

use foldhash::HashSet;
use futures_util::StreamExt;

use super::{Item, Registry, RemoteAgent, replicated_table::Replicated};
use crate::{
    mesh::Method,
    model::{
        Code, Result, Timestamp,
        catalog::{RefreshFailure, Service},
    },
};

const READ_AT_ONCE: usize = 32;

impl Replicated for RefreshFailure {
    const KIND: &str = "trouble";
    const METHOD: Method = Method::RefreshFailures;
}

impl Item {
    /// Whether it is read from a URL.
    pub fn is_refreshed(&self) -> bool {
        match self {
            Self::Agent(profile) => profile.agent.is_remote() && profile.agent.card_url.is_some(),
            Self::Service(service) => service.live,
            Self::Skill(_) => false,
        }
    }
}

impl Registry {
    pub async fn refresh(&self) {
        let items: Vec<_> = self.items().filter(Item::is_refreshed).collect();
        let uids: HashSet<_> = items.iter().map(|item| item.uid().to_string()).collect();
        for (uid, _) in self.refresh_failures.all().into_iter().filter(|(uid, _)| !uids.contains(uid)) {
            _ = self.refresh_failures.change(&uid, |_| Ok(None)).await;
        }
        let refresh = async |item: Item| {
            let Some(item) = self.item(&item.key()).filter(Item::is_refreshed) else { return };
            match self.read_again(&item).await {
                // Ours, and not the remote's.
                Err(error) if !self.store.is_healthy() || error.code == Code::NotFound => {}
                outcome => _ = self.note_health(&item, outcome.err().map(|error| error.message)).await,
            }
        };
        futures_util::stream::iter(items).for_each_concurrent(READ_AT_ONCE, refresh).await;
    }

    async fn read_again(&self, item: &Item) -> Result<()> {
        match &self.whole(item.clone()).await? {
            Item::Agent(profile) => self.change_agent(profile, RemoteAgent::of(&profile.agent)?).await.map(drop),
            Item::Service(before) => {
                let mut after = Service::clone(before);
                self.load_tools(&mut after, None).await?;
                self.replace_service(before, Some(after)).await.map(drop)
            }
            Item::Skill(_) => Ok(()),
        }
    }

    /// Writes only when the health has changed.
    pub async fn note_health(&self, item: &Item, error: Option<String>) -> Result<()> {
        if self.refresh_failure(item).map(|known| known.error.clone()) == error {
            return Ok(());
        }
        let note = |known: Option<RefreshFailure>| {
            let since = known.map_or_else(Timestamp::now, |known| known.since);
            Ok(error.clone().map(|error| RefreshFailure { error, since }))
        };
        self.refresh_failures.change(&item.uid().to_string(), note).await.map(drop)
    }
}
