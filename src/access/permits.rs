//! Whether a message may pass: the policies, the quotas and inspection, and its count for the audit trail.
//!
//! Each sender has a table with a permit for each of its recipients. So a message costs one look-up, whichever
//! recipient it names and however many policies there are. The tables are emptied into the audit trail in each period.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};

use super::{
    Access, Action, Protected, Target,
    inspection::{Content, InspectionScope},
    quotas::{Meter, Metered},
};
use crate::model::{
    AgentId, Code, Error, Result, TopicName, UserId, agent::Profile, audit::AuditEvent, catalog::Kind, user::Identity,
};

/// Past this many pairs of sender and recipient in one period, a user's further messages are judged one by one, and
/// counted together.
const PAIRS_PER_USER: usize = 300_000;

#[derive(Clone, Copy)]
pub enum Recipient<'a> {
    Agent(&'a Profile),
    Topic(&'a TopicName),
}

/// A profile's generation changes with all that a policy can see of it.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Generation(u64),
    Topic(TopicName),
}

struct Permit {
    rules_version: u64,
    /// `None` for a topic.
    agent: Option<AgentId>,
    agent_meter: Option<Arc<Meter>>,
    is_inspected: bool,
    count: u64,
}

#[derive(Default)]
struct Table {
    rules_version: Option<u64>,
    user_meter: Option<Arc<Meter>>,
    permits: HashMap<Key, Permit>,
    /// The messages that found no room here.
    overflow: u64,
}

/// Those of one user, through one of its agents or none.
pub struct Permits {
    pub who: Identity,
    users_pairs: Arc<AtomicUsize>,
    table: Mutex<Table>,
}

#[derive(Default)]
pub(super) struct Senders {
    permits: HashMap<Identity, Arc<Permits>>,
    pairs: HashMap<UserId, Arc<AtomicUsize>>,
}

/// Judges what one sender has just sent, under one version of the rules. Its user's quota is charged once, at the end.
pub struct Admission<'a> {
    access: &'a Access,
    sender: &'a Permits,
    table: MutexGuard<'a, Table>,
    version: u64,
    user_room: u64,
    user_spent: u64,
}

pub enum Verdict {
    Admitted,
    MustWait,
    /// All but the first `admitted`.
    Refused {
        admitted: usize,
        error: Error,
    },
}

impl Verdict {
    pub fn admitted(&self, of: usize) -> usize {
        match self {
            Self::Admitted => of,
            Self::MustWait => 0,
            Self::Refused { admitted, .. } => *admitted,
        }
    }
}

/// Whether a subscriber gets one sender's messages.
#[derive(Default)]
pub struct SubscriberPermit {
    /// The rules and the sender's generation that it was judged by.
    judged_by: Option<[u64; 2]>,
    is_allowed: bool,
    meter: Option<Arc<Meter>>,
}

impl<'a> Recipient<'a> {
    fn target(self) -> Target<'a> {
        match self {
            Self::Agent(profile) => profile.target(),
            Self::Topic(name) => Target::topic(name.as_str()),
        }
    }

    fn scope(self, who: &'a Identity, subscribers: &'a [AgentId]) -> InspectionScope<'a> {
        let scope = InspectionScope { answer_from: who.agent.as_ref(), subscribers, ..InspectionScope::default() };
        match self {
            Self::Agent(profile) => InspectionScope { request_to: Some(profile.id()), ..scope },
            Self::Topic(name) => InspectionScope { topic: Some(name.as_str()), ..scope },
        }
    }

    fn audit_event(self, action: &str, who: &Identity) -> AuditEvent {
        AuditEvent::new(action).by(who).on(self.target().kind, self.target().id)
    }
}

impl Access {
    pub fn permits(&self, who: Identity) -> Arc<Permits> {
        let Senders { permits, pairs } = &mut *self.senders.lock();
        let users_pairs = pairs.entry(who.user.clone()).or_default().clone();
        permits
            .entry(who.clone())
            .or_insert_with(|| Permits { who, users_pairs, table: Mutex::default() }.into())
            .clone()
    }

    /// For the messages that a sender has just sent.
    pub fn admission<'a>(&'a self, sender: &'a Permits) -> Admission<'a> {
        let (version, mut table) = (self.rules_version(), sender.table.lock());
        if table.rules_version.replace(version) != Some(version) {
            table.user_meter = self.meter(Metered::Messages(sender.who.user.clone()));
        }
        Admission { access: self, sender, table, version, user_room: 0, user_spent: 0 }
    }

    /// Lets any message pass, as inspection leaves it. One that is not `live` counts as a call, and not as a live message.
    /// One that inspection stops counts against the quotas all the same.
    pub async fn admit(
        &self,
        permits: &Permits,
        to: Recipient<'_>,
        live: bool,
        subscribers: &[AgentId],
        content: &mut impl Content,
    ) -> Result<()> {
        let who = &permits.who;
        self.admission(permits).spend_one(to, live)?;
        self.inspect(to.scope(who, subscribers), content, || to.audit_event("inspect.message", who)).await?;
        self.admission(permits).with_permit(to, |permit| permit.count += 1)
    }

    /// Whether `subscriber` gets a message from `sender`. The error says that it is past its agent's quota.
    pub fn admit_to_subscriber(
        &self,
        permit: &mut SubscriberPermit,
        subscriber: &Identity,
        topic: &TopicName,
        sender: &Profile,
    ) -> Result<bool> {
        let judged_by = Some([self.rules_version(), sender.generation]);
        if permit.judged_by != judged_by {
            let is_allowed = self.allows(Some(subscriber), Action::Subscribe, &Target::topic(topic.as_str()))
                && self.allows(Some(subscriber), Action::Find, sender);
            let meter = subscriber.agent.clone().and_then(|agent| self.meter(Metered::Agent(agent)));
            *permit = SubscriberPermit { judged_by, is_allowed, meter };
        }
        if let Some(meter) = permit.meter.as_ref().filter(|_| permit.is_allowed) {
            meter.room()?;
            meter.spend(1);
        }
        Ok(permit.is_allowed)
    }

    /// Moves the counts of messages to the audit trail, and forgets the permits.
    pub(super) async fn record_counts(&self) {
        let all: Vec<_> = self.senders.lock().permits.values().cloned().collect();
        for sender in all {
            let Table { permits, overflow, .. } = mem::take(&mut *sender.table.lock());
            sender.users_pairs.fetch_sub(permits.len(), Relaxed);
            let record = |kind, id: &str, count| {
                if count > 0 {
                    self.audit.record_count(AuditEvent::new("message").by(&sender.who).on(kind, id), count);
                }
            };
            record(Kind::Agent, "*", overflow);
            for (key, Permit { agent, count, .. }) in permits {
                match (key, agent) {
                    (Key::Topic(name), _) => record(Kind::Topic, name.as_str(), count),
                    (_, agent) => agent.iter().for_each(|agent| record(Kind::Agent, agent.as_str(), count)),
                }
                if self.audit.is_piling_up() && self.store.is_healthy() {
                    _ = self.audit.flush().await;
                }
            }
        }
        let Senders { permits, pairs } = &mut *self.senders.lock();
        permits.retain(|_, sender| Arc::strong_count(sender) > 1 || !sender.table.lock().permits.is_empty());
        pairs.retain(|_, pairs| Arc::strong_count(pairs) > 1);
    }

    fn judge(&self, who: &Identity, to: Recipient, rules_version: u64) -> Result<Permit> {
        self.check(who, Action::Call, &to.target())?;
        let inspector = self.inspector();
        let (agent, may_subscribe) = match to {
            Recipient::Agent(profile) => (Some(profile.id().clone()), Vec::new()),
            Recipient::Topic(_) => (None, inspector.named_agents()),
        };
        let agent_meter = agent.clone().and_then(|agent| self.meter(Metered::Agent(agent)));
        let is_inspected = inspector.looks_at(to.scope(who, &may_subscribe));
        Ok(Permit { rules_version, agent, agent_meter, is_inspected, count: 0 })
    }
}

impl Admission<'_> {
    /// Lets `count` live messages to one recipient pass, unless they need [`Access::admit`] to inspect them.
    #[inline]
    pub fn try_admit(&mut self, to: Recipient, count: usize) -> Verdict {
        let (wanted, mut shortage) = (count as u64, None);
        if self.user_room < wanted {
            shortage = self.renew_user_room().err();
        }
        let mut room = self.user_room.min(wanted);
        let passed = self.with_permit(to, |permit| {
            if permit.is_inspected {
                return None;
            }
            if let Some(meter) = &permit.agent_meter {
                room = room.min(meter.room().unwrap_or_default());
                meter.spend(room);
                shortage = shortage.take().or_else(|| meter.room().err());
            }
            permit.count += room;
            Some(room)
        });
        let admitted = match passed {
            Ok(Some(admitted)) => admitted,
            Ok(None) => return Verdict::MustWait,
            Err(error) => return Verdict::Refused { admitted: 0, error },
        };
        (self.user_room, self.user_spent) = (self.user_room - admitted, self.user_spent + admitted);
        if admitted == wanted {
            return Verdict::Admitted;
        }
        let error = shortage.or_else(|| self.renew_user_room().err());
        let error = error.unwrap_or_else(|| Code::QuotaExceeded.because("too many messages at once; try again"));
        self.record_refusals(to, wanted - admitted);
        Verdict::Refused { admitted: admitted as usize, error }
    }

    /// Takes one message from the quotas, and leaves it uncounted.
    fn spend_one(&mut self, to: Recipient, live: bool) -> Result<()> {
        let meters =
            [self.table.user_meter.clone().filter(|_| live), self.with_permit(to, |it| it.agent_meter.clone())?];
        let room = meters.iter().flatten().try_for_each(|meter| meter.room().map(drop));
        room.inspect_err(|_| self.record_refusals(to, 1))?;
        meters.iter().flatten().for_each(|meter| meter.spend(1));
        Ok(())
    }

    fn record_refusals(&self, to: Recipient, count: u64) {
        let event = to.audit_event("message", &self.sender.who).refused(Code::QuotaExceeded);
        self.access.audit.record_refusal(event, count);
    }

    fn renew_user_room(&mut self) -> Result<()> {
        self.charge_user();
        self.user_room = 0;
        self.user_room = self.table.user_meter.as_ref().map_or(Ok(u64::MAX), |meter| meter.room())?;
        Ok(())
    }

    fn charge_user(&mut self) {
        if let (spent @ 1.., Some(meter)) = (mem::take(&mut self.user_spent), &self.table.user_meter) {
            meter.spend(spent);
        }
    }

    /// Fails unless the policies allow the message.
    #[inline]
    fn with_permit<T>(&mut self, to: Recipient, use_permit: impl FnOnce(&mut Permit) -> T) -> Result<T> {
        let (access, sender, version, who) = (self.access, self.sender, self.version, &self.sender.who);
        let Table { permits, overflow, .. } = &mut *self.table;
        let key = match to {
            Recipient::Agent(profile) => Key::Generation(profile.generation),
            Recipient::Topic(name) => Key::Topic(name.clone()),
        };
        let permit = match permits.get_mut(&key) {
            Some(permit) if permit.rules_version == version => permit,
            Some(permit) => {
                *permit = Permit { count: permit.count, ..access.judge(who, to, version)? };
                permit
            }
            None if sender.users_pairs.load(Relaxed) >= PAIRS_PER_USER => {
                let mut permit = access.judge(who, to, version)?;
                let outcome = use_permit(&mut permit);
                *overflow += permit.count;
                return Ok(outcome);
            }
            None => {
                let permit = access.judge(who, to, version)?;
                sender.users_pairs.fetch_add(1, Relaxed);
                permits.entry(key).or_insert(permit)
            }
        };
        Ok(use_permit(permit))
    }
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.charge_user();
    }
}
