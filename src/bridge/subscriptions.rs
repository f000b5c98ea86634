//! Who subscribes to which topic. Each node keeps its own agents' subscriptions, and tells the others of each change,
//! so that a message goes only to the nodes that want it.

use std::{collections::hash_map::Entry, mem, sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::{
    access::{Access, Action, SubscriberPermit, Target},
    directory::{self, Directory, Presence},
    mesh::{CLUSTER_WAIT, Mesh, Method, PeerEvent},
    model::{
        Address, Code, Error, NodeId, Result, TopicName, UserId,
        audit::AuditEvent,
        catalog::Kind,
        frame::{Frame, TopicMissed},
        limits,
        user::Identity,
    },
    sink::{Delivery, Failure, Sink},
    telemetry::METRICS,
};

/// A subscriber that only misses messages is told of them at most this often.
const MISSED_PERIOD: Duration = Duration::from_millis(100);
/// How long after Redis is back a lost node is given to show up again.
const RETURN_WAIT: Duration = Duration::from_secs(2);

/// What one node tells the others of its own subscriptions.
#[derive(Serialize, Deserialize)]
enum Update {
    Added(TopicName, Address),
    Removed(Vec<TopicName>, Address),
    All(Vec<(Address, Vec<TopicName>)>),
}

pub struct Subscription {
    pub presence: Arc<Presence>,
    pub who: Identity,
    pub topic: TopicName,
    pub sink: Arc<dyn Sink>,
    state: Mutex<SubscriptionState>,
}

#[derive(Default)]
struct SubscriptionState {
    permit: SubscriberPermit,
    /// Since the subscriber was last told.
    missed: u64,
    is_notice_due: bool,
}

#[derive(Default)]
struct Table {
    /// The addresses that subscribe, on every node.
    cluster: HashMap<TopicName, HashMap<NodeId, HashSet<Address>>>,
    local: HashMap<TopicName, HashMap<Address, Arc<Subscription>>>,
    by_address: HashMap<Address, HashSet<TopicName>>,
    per_user: HashMap<UserId, usize>,
}

pub struct Subscriptions {
    mesh: Arc<Mesh>,
    access: Arc<Access>,
    table: RwLock<Table>,
}

impl Subscriptions {
    pub(super) fn new(mesh: Arc<Mesh>, directory: &Directory, access: Arc<Access>) -> Arc<Self> {
        let subscriptions = Arc::new(Self { mesh, access, table: RwLock::default() });
        let this = subscriptions.clone();
        subscriptions.mesh.serve(Method::Subscriptions, move |node, update, reply| {
            this.table.write().apply(node, &update);
            reply.json(Ok(()));
        });
        let this = subscriptions.clone();
        subscriptions.mesh.events.add(move |event| match *event {
            PeerEvent::Up(peer) => {
                let table = this.table.read();
                let all = table.by_address.iter().map(|(address, topics)| (*address, topics.iter().cloned().collect()));
                this.mesh.tell([peer], Method::Subscriptions, &Update::All(all.collect()));
            }
            PeerEvent::Down(peer) if this.mesh.bus_works() => this.table.write().forget(peer),
            PeerEvent::Down(peer) => drop(tokio::spawn(this.clone().forget_when_bus_is_back(peer))),
        });
        let this = subscriptions.clone();
        directory.events.add(move |event| {
            if let directory::Event::Down(gone) = event
                && gone.connection.is_some()
            {
                drop(this.remove(gone, None));
            }
        });
        subscriptions
    }

    /// By the time that this returns, it holds on every node.
    pub async fn subscribe(&self, who: &Identity, presence: &Arc<Presence>, topic: TopicName) -> Result<()> {
        let who = who.through(Some(presence.id()));
        self.access.check(&who, Action::Subscribe, &Target::topic(topic.as_str()))?;
        let audit_event = AuditEvent::new("topic.subscribe").by(&who).on(Kind::Topic, topic.as_str());
        let heard = {
            let mut table = self.table.write();
            // With the table locked, an address that is live here is removed from it when it dies.
            let connection = presence.connection.as_ref().filter(|_| presence.is_live());
            let sink = connection.ok_or_else(|| Error::agent_offline(presence.id()))?.sink.clone();
            let state = Mutex::default();
            let added = table.add(Subscription { presence: presence.clone(), who, topic: topic.clone(), sink, state });
            added.map_err(|error| self.access.deny(audit_event.clone(), error))?;
            self.announce(&mut table, Update::Added(topic, presence.address))
        };
        self.access.audit.record(audit_event);
        let late = |_| Error::unavailable("another node has not heard of the subscription yet; send it again");
        timeout(CLUSTER_WAIT, heard).await.map_err(late)
    }

    /// Nothing of the topic reaches the agent after this.
    pub fn unsubscribe(&self, presence: &Presence, topic: &TopicName) {
        drop(self.remove(presence, Some(topic)));
    }

    pub(super) fn nodes(&self, topic: &TopicName) -> Vec<NodeId> {
        self.table.read().cluster.get(topic).map(|nodes| nodes.keys().copied().collect()).unwrap_or_default()
    }

    pub(super) fn has(&self, topic: &TopicName, address: Address) -> bool {
        let table = self.table.read();
        table.cluster.get(topic).and_then(|nodes| nodes.get(&address.node)).is_some_and(|all| all.contains(&address))
    }

    pub(super) fn for_each_local(&self, topic: &str, visit: impl FnMut(&Arc<Subscription>)) {
        self.table.read().local.get(topic).into_iter().flat_map(HashMap::values).for_each(visit);
    }

    /// Removes one of an address's subscriptions, or all.
    fn remove(&self, presence: &Presence, only: Option<&TopicName>) -> Option<impl Future<Output = ()> + use<>> {
        self.table.read().by_address.get(&presence.address)?;
        let mut table = self.table.write();
        let topics = table.remove(presence, only);
        Some(self.announce(&mut table, Update::Removed(topics, presence.address)))
    }

    /// The table is locked meanwhile, so that every node gets the updates in one order.
    fn announce(&self, table: &mut Table, update: Update) -> impl Future<Output = ()> + use<> {
        table.apply(self.mesh.me(), &update);
        self.mesh.broadcast(Method::Subscriptions, &update)
    }

    /// While Redis is away, that node's subscribers may well be there, and publishers must hear that they are missed.
    async fn forget_when_bus_is_back(self: Arc<Self>, peer: NodeId) {
        while !self.mesh.bus_works() {
            sleep(RETURN_WAIT).await;
        }
        sleep(RETURN_WAIT).await;
        let mut table = self.table.write();
        if !self.mesh.peers().contains(&peer) {
            table.forget(peer);
        }
    }
}

impl Table {
    fn apply(&mut self, node: NodeId, update: &Update) {
        match update {
            Update::Added(topic, address) => self.insert(topic, *address),
            Update::Removed(topics, address) => {
                for topic in topics {
                    let Entry::Occupied(mut nodes) = self.cluster.entry(topic.clone()) else { continue };
                    if nodes.get_mut().get_mut(&node).is_some_and(|all| all.remove(address) && all.is_empty()) {
                        nodes.get_mut().remove(&node);
                    }
                    if nodes.get().is_empty() {
                        nodes.remove();
                    }
                }
            }
            Update::All(all) => {
                self.forget(node);
                all.iter().for_each(|(address, topics)| topics.iter().for_each(|topic| self.insert(topic, *address)));
            }
        }
    }

    fn insert(&mut self, topic: &TopicName, address: Address) {
        self.cluster.entry(topic.clone()).or_default().entry(address.node).or_default().insert(address);
    }

    fn forget(&mut self, node: NodeId) {
        self.cluster.retain(|_, nodes| {
            nodes.remove(&node);
            !nodes.is_empty()
        });
    }

    /// Subscribing twice is harmless.
    fn add(&mut self, subscription: Subscription) -> Result<()> {
        let (address, topic) = (subscription.presence.address, subscription.topic.clone());
        if self.by_address.get(&address).is_some_and(|topics| topics.contains(&topic)) {
            return Ok(());
        }
        let count = self.per_user.entry(subscription.who.user.clone()).or_default();
        if *count >= limits::SUBSCRIPTIONS {
            let limit = limits::SUBSCRIPTIONS;
            return Err(Code::QuotaExceeded.because(format!("a user has at most {limit} subscriptions on a node")));
        }
        *count += 1;
        self.by_address.entry(address).or_default().insert(topic.clone());
        self.local.entry(topic).or_default().insert(address, subscription.into());
        Ok(())
    }

    /// Returns the topics that it has left.
    fn remove(&mut self, presence: &Presence, only: Option<&TopicName>) -> Vec<TopicName> {
        let Entry::Occupied(mut own) = self.by_address.entry(presence.address) else { return Vec::new() };
        let topics: Vec<_> = match only {
            Some(topic) => own.get_mut().take(topic).into_iter().collect(),
            None => own.get_mut().drain().collect(),
        };
        if own.get().is_empty() {
            own.remove();
        }
        for topic in &topics {
            if self.local.get_mut(topic).is_some_and(|all| all.remove(&presence.address).is_some() && all.is_empty()) {
                self.local.remove(topic);
            }
        }
        if let Entry::Occupied(mut count) = self.per_user.entry(presence.profile.owner.clone()) {
            *count.get_mut() -= topics.len();
            if *count.get() == 0 {
                count.remove();
            }
        }
        topics
    }
}

impl Subscription {
    /// Offers the subscriber what `prepare` gives, if it gives anything. If either fails, the message counts as missed.
    pub(super) fn deliver<'a>(
        self: &Arc<Self>,
        prepare: impl FnOnce(&mut SubscriberPermit) -> Result<Option<Delivery<'a>>, Failure>,
    ) {
        let state = &mut *self.state.lock();
        let offered = prepare(&mut state.permit).and_then(|delivery| match delivery {
            None => Ok(()),
            // One that has fallen behind must first catch up, or it would get notices and messages in turn.
            Some(_) if state.missed > 0 && self.sink.credit() == 0 => Err(Failure::Busy),
            Some(delivery) => {
                self.tell_missed(state);
                self.sink.offer(delivery)
            }
        });
        if offered.is_err() {
            METRICS.topic_misses.inc();
            state.missed += 1;
            if !mem::replace(&mut state.is_notice_due, true) {
                tokio::spawn(self.clone().tell_missed_when_caught_up());
            }
        }
    }

    fn tell_missed(&self, state: &mut SubscriptionState) {
        if let count @ 1.. = mem::take(&mut state.missed) {
            self.sink.send(Frame::Missed(TopicMissed {
                topic: self.topic.clone(),
                to: self.presence.id().clone(),
                count,
            }));
        }
    }

    /// For when no later message comes.
    async fn tell_missed_when_caught_up(self: Arc<Self>) {
        sleep(MISSED_PERIOD).await;
        self.sink.wait_for_credit().await;
        let state = &mut *self.state.lock();
        state.is_notice_due = false;
        self.tell_missed(state);
    }
}
