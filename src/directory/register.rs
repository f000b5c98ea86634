//! Starting, stopping and removing agents.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::{Directory, Entry, LocalConnection, Presence, Registration, Update, announce::Announcement};
use crate::{
    access::{Reservation, Target},
    mesh::{CLUSTER_WAIT, Method},
    model::{
        Address, AgentId, AgentKey, Code, DECISION_AGENT, Error, Result, UserId,
        agent::{AgentSpec, Profile},
        audit::AuditEvent,
        catalog::Kind,
        frame::{AgentNotice, Frame},
        limits,
        user::Identity,
    },
    queue::{AbsenceTimer, Job},
    sink::Sink,
    store::{Change, ChangeLog},
};

/// After this, the client may have given up and registered elsewhere.
const STALE_START: Duration = Duration::from_secs(1);

/// Asks for a generation for this agent.
pub(super) struct GenerationRequest(AgentId);

/// Counts a registration against its owner's quotas while it is being stored.
struct QuotaHold {
    _agent: Option<Arc<()>>,
    _bytes: Reservation,
}

impl Job for GenerationRequest {}

impl Job for Arc<Profile> {
    /// Small batches are as quick here, and leave fewer holes among the agents' lasting memory.
    fn size(&self) -> usize {
        self.agent.size().max(16 << 10)
    }
}

impl Directory {
    /// By the time that this returns, every node knows the new address.
    pub async fn start(self: &Arc<Self>, agent: AgentSpec, connection: LocalConnection) -> Result<Arc<Presence>> {
        check(&agent)?;
        if connection.running.lock().len() > limits::RUNNING_TASKS {
            return Err(Code::TooLarge.because(format!("`running` lists more than {} tasks", limits::RUNNING_TASKS)));
        }
        let owner = &connection.who.user.clone();
        let (hold, asked) = (self.reserve(owner, &agent)?, Instant::now());
        while !self.mesh.bus_works() {
            if asked.elapsed() > CLUSTER_WAIT {
                return Err(Error::unavailable("Redis is unavailable, so other nodes could not find this agent"));
            }
            sleep(Duration::from_millis(50)).await;
        }
        let generation = self.take_generation(&agent.id).await?;
        if !self.is_still_wanted(&agent.id, asked, &*connection.sink).await {
            return Err(Error::unavailable("the registration was held up; send it again"));
        }
        let claim = Arc::new(Profile::new(agent, owner.clone(), generation));
        let stored = self.claim(&claim, asked).await?;
        let presence = self.put_online(claim, &stored, connection);
        drop(hold);
        self.announce(Announcement::Up(presence.clone())).await;
        Ok(presence)
    }

    /// Registers an agent as down. By the time that this returns, every node lists it.
    pub async fn list(self: &Arc<Self>, owner: &UserId, agent: AgentSpec) -> Result<()> {
        check(&agent)?;
        let (hold, asked) = (self.reserve(owner, &agent)?, Instant::now());
        let generation = self.take_generation(&agent.id).await?;
        let stored = self.claim(&Arc::new(Profile::new(agent, owner.clone(), generation)), asked).await?;
        self.change(|table| table.put_profile(&stored));
        drop(hold);
        _ = timeout(CLUSTER_WAIT, self.mesh.broadcast(Method::Directory, &Update::Listed(stored))).await;
        Ok(())
    }

    fn reserve(&self, owner: &UserId, agent: &AgentSpec) -> Result<QuotaHold> {
        let before = self.entry(agent.id.as_str()).map_or(0, |entry| entry.profile.stored_bytes());
        let growth = agent.text_bytes().saturating_sub(before);
        Ok(QuotaHold {
            _agent: self.count_if_new(owner, &agent.id)?,
            _bytes: self.access.reserve_bytes(&Target::agent(agent, owner), growth)?,
        })
    }

    fn count_if_new(&self, owner: &UserId, id: &AgentId) -> Result<Option<Arc<()>>> {
        let (mut arriving, table) = (self.arriving.lock(), self.table.read());
        if table.agents.contains_key(id) {
            return Ok(None);
        }
        if arriving.len() == arriving.capacity() {
            arriving.retain(|_, count| count.strong_count() > 0);
        }
        let count = arriving.entry(owner.clone()).or_default();
        let place = count.upgrade().unwrap_or_default();
        *count = Arc::downgrade(&place);
        let registered = table.by_owner.get(owner).map_or(0, |owned| owned.all.len());
        self.access.check_agents(owner, id, registered + Arc::strong_count(&place)).map(|()| Some(place))
    }

    /// Returns what is then stored. The generation was taken no earlier than `asked`.
    async fn claim(self: &Arc<Self>, claim: &Arc<Profile>, asked: Instant) -> Result<Arc<Profile>> {
        if asked.elapsed() > ChangeLog::LONGEST_DELAY {
            self.changes
                .record(vec![Change { id: claim.id().to_string(), generation: Some(claim.generation) }])
                .await?;
        }
        let stored = self.claims.submit((), claim.clone(), self, Self::claim_all).await?;
        if stored.owner != claim.owner {
            let audit_event =
                AuditEvent::new("register").by(&Identity::of(claim.owner.clone())).on(Kind::Agent, claim.id().as_str());
            return Err(self.access.deny(
                audit_event,
                Code::Forbidden.because(format!("the id `{}` belongs to another user", stored.id())),
            ));
        }
        Ok(stored)
    }

    fn take_generation(self: &Arc<Self>, id: &AgentId) -> impl Future<Output = Result<u64>> + use<> {
        self.generation_requests.submit((), GenerationRequest(id.clone()), self, Self::take_generations)
    }

    /// Also puts the writes that will follow in the change log.
    async fn take_generations(self: Arc<Self>, (): (), requests: Vec<GenerationRequest>) -> Result<Vec<Result<u64>>> {
        let first = self.store.take_numbers(requests.len() as u64).await?;
        let change = |(GenerationRequest(id), generation): (&GenerationRequest, u64)| Change {
            id: id.to_string(),
            generation: Some(generation),
        };
        self.changes.record_as(first, requests.iter().zip(first..).map(change).collect()).await?;
        Ok((first..).take(requests.len()).map(Ok).collect())
    }

    /// Gives each claim what is stored under its id afterwards.
    async fn claim_all(self: Arc<Self>, (): (), claims: Vec<Arc<Profile>>) -> Result<Vec<Result<Arc<Profile>>>> {
        let profiles: Vec<_> = claims.iter().map(|claim| Profile::clone(claim)).collect();
        let stored = self.store.claim_profiles(&profiles).await.inspect_err(|_| self.catch_up())?;
        let stored: HashMap<_, _> =
            stored.into_iter().map(|profile| (profile.id().clone(), Arc::new(profile.abridged()))).collect();
        let removed = || Error::unavailable("the agent was removed meanwhile; send it again");
        Ok(claims.iter().map(|claim| stored.get(claim.id()).cloned().ok_or_else(removed)).collect())
    }

    /// A start that was held up must not take the agent back from wherever it has gone since.
    async fn is_still_wanted(&self, id: &AgentId, asked: Instant, sink: &dyn Sink) -> bool {
        let late = asked.elapsed() > STALE_START;
        let overtaken = || self.entry(id.as_str()).is_some_and(|entry| entry.learned > asked);
        if self.mesh.was_paused() || (late && overtaken()) {
            return timeout(CLUSTER_WAIT, sink.confirm_read()).await == Ok(true);
        }
        !late || sink.is_open()
    }

    fn put_online(
        self: &Arc<Self>,
        claim: Arc<Profile>,
        stored: &Arc<Profile>,
        connection: LocalConnection,
    ) -> Arc<Presence> {
        let profile = if stored.generation == claim.generation {
            stored.clone()
        } else {
            Arc::new(Profile {
                incarnation: stored.incarnation,
                created_at: stored.created_at,
                ..Arc::unwrap_or_clone(claim).abridged()
            })
        };
        let registration =
            Registration { address: Address::generate(self.me()), node: self.node_name.clone(), profile };
        let presence = Presence::new(registration, Some(connection));
        self.change(|table| {
            // A socket that starts its own agent again has not been displaced by anyone.
            let entry = table.agents.get(presence.id());
            let own = entry.and_then(|entry| entry.presences.iter().find(|old| same_sink(old, &presence)));
            if let Some(old) = own.cloned() {
                old.end_quietly();
                table.remove_presence(old.address);
            }
            table.put_profile(stored);
            table.put_presence(presence.clone());
        });
        presence
    }

    /// Takes this node's own presences offline. The future ends when every node knows.
    pub fn withdraw(self: &Arc<Self>, presences: &[Arc<Presence>]) -> impl Future<Output = ()> + use<> {
        presences.iter().for_each(|presence| presence.end_quietly());
        self.change(|table| presences.iter().for_each(|presence| table.remove_presence(presence.address)));
        self.announce(Announcement::Nothing)
    }

    /// Takes an agent offline, wherever it is. `by` is the socket that asks.
    pub async fn stop(&self, agent: &Entry, by: &dyn Sink) -> Result<()> {
        let stop = |presence: &Arc<Presence>| {
            let call = Update::Stop { address: presence.address, by: by.id() };
            self.mesh.call::<_, ()>(presence.address.node, Method::Directory, &call)
        };
        try_join_all(agent.presences.iter().map(stop)).await.map(drop)
    }

    pub(super) fn stop_here(self: &Arc<Self>, address: Address, by: u64) -> impl Future<Output = Result<()>> + use<> {
        let presence = self.at(address);
        if let Some(presence) = &presence
            && let Some(connection) = presence.connection.as_ref().filter(|connection| connection.sink.id() != by)
        {
            connection.sink.send(Frame::Stopped(AgentNotice { target: presence.id().clone() }));
        }
        let heard = self.withdraw(presence.as_slice());
        async {
            heard.await;
            Ok(())
        }
    }

    /// Deletes these profiles, but for any that has been started again since. Returns those that are gone.
    pub async fn remove(self: &Arc<Self>, profiles: &[Arc<Profile>]) -> Result<Vec<AgentKey>> {
        let mut removals: Vec<_> = profiles.iter().map(|profile| (profile.id().clone(), profile.generation)).collect();
        let ids: Vec<_> = profiles.iter().map(|profile| profile.id().clone()).collect();
        self.changes.record(ids.iter().map(|id| Change { id: id.to_string(), generation: None }).collect()).await?;
        let stored = async {
            self.store.remove_profiles(&removals).await?;
            self.store.profiles(&ids).await
        };
        let stored = stored.await.inspect_err(|_| self.catch_up())?;
        let kept: foldhash::HashSet<_> = stored.iter().map(Profile::key).collect();
        self.put_stored(stored);
        let gone = || profiles.iter().filter(|profile| !kept.contains(&profile.key()));
        removals = gone().map(|profile| (profile.id().clone(), profile.generation)).collect();
        self.forget(&removals);
        _ = timeout(CLUSTER_WAIT, self.mesh.broadcast(Method::Directory, &Update::Removed(removals))).await;
        Ok(gone().map(|profile| profile.key()).collect())
    }

    pub(super) fn forget(self: &Arc<Self>, profiles: &[(AgentId, u64)]) {
        self.change(|table| profiles.iter().for_each(|(id, generation)| table.remove_profile(id, *generation)));
    }

    /// The ephemeral agents that have been down for `life`.
    pub fn expired(&self, absences: &mut AbsenceTimer<u64>, life: Duration) -> Vec<Arc<Profile>> {
        let table = self.table.read();
        let down = table.ephemeral_down.iter().filter_map(|id| table.agents.get(id));
        down.filter(|entry| absences.note(entry.profile.generation) >= life)
            .map(|entry| entry.profile.clone())
            .collect()
    }

    /// Tells the socket and the other nodes when one of this node's addresses has died.
    pub(super) fn on_local_down(self: &Arc<Self>, presence: &Presence) {
        let Some(connection) = &presence.connection else { return };
        if !presence.ended_quietly() {
            let notice = AgentNotice { target: presence.id().clone() };
            let replaced = self.entry_of(&presence.profile.key()).is_some();
            connection.sink.send(if replaced { Frame::Replaced(notice) } else { Frame::Stopped(notice) });
        }
        drop(self.announce(Announcement::Down(presence.address)));
    }
}

fn same_sink(one: &Presence, other: &Presence) -> bool {
    one.connection.as_ref().zip(other.connection.as_ref()).is_some_and(|(one, other)| one.sink.id() == other.sink.id())
}

fn check(agent: &AgentSpec) -> Result<()> {
    if agent.id.as_str() == DECISION_AGENT {
        return Err(Code::Forbidden.because(format!("the id `{DECISION_AGENT}` is reserved")));
    }
    if agent.name.trim().is_empty() || agent.name.chars().nth(limits::NAME_CHARS).is_some() {
        return Err(Error::field("agent.name", format!("must be 1 to {} characters", limits::NAME_CHARS)));
    }
    if agent.size() > limits::PROFILE_BYTES {
        return Err(Code::TooLarge.because(format!("`agent` is larger than {} bytes", limits::PROFILE_BYTES)));
    }
    Ok(())
}
