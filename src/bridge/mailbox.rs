//! Durable messages, on the sender's side: accepting them into the store, and settling them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, try_join_all},
};
use parking_lot::Mutex;

use super::tray::{Notice, Pushed, Trays};
use crate::{
    access::Access,
    directory::Directory,
    mesh::Mesh,
    model::{
        AgentKey, Code, Error, Result, RetryKey, Timestamp, UserId, frame,
        letter::{Fate, Letter, LetterId},
        limits,
        user::Identity,
    },
    queue::{Batcher, Job},
    store::{Dropping, Store},
};

/// A node trusts its count of a mailbox until it has added this share of the limit, or for this long.
const RECOUNT_SHARE: u64 = 20;
const RECOUNT_AFTER: Duration = Duration::from_mins(1);
const RECOUNT_FULL_AFTER: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy)]
pub struct MailSettings {
    pub limit: u64,
    pub retention: Duration,
    pub redeliver_after: Duration,
}

pub struct Post {
    pub mailbox: AgentKey,
    pub sender: UserId,
    /// The id of the sender's socket.
    pub socket: u64,
    pub frame: String,
    pub key: Option<RetryKey>,
}

impl Job for Post {
    fn size(&self) -> usize {
        self.frame.len()
    }
}

pub struct Posted {
    pub id: LetterId,
    /// Whether its idempotency key had been used, so that nothing was added.
    pub duplicate: bool,
    /// Ends when the recipient's node, if there is one, has had its chance to deliver it.
    pub offered: Shared<BoxFuture<'static, ()>>,
}

struct Confirm(AgentKey, LetterId);

impl Job for Confirm {}

/// How full a mailbox was when it was counted, and what this node has added since: letters, and bytes.
struct Tally {
    counted: [u64; 2],
    added: [u64; 2],
    at: Instant,
    refused: bool,
}

pub struct Mailboxes {
    settings: MailSettings,
    store: Arc<dyn Store>,
    directory: Arc<Directory>,
    access: Arc<Access>,
    pub(super) trays: Arc<Trays>,
    posts: Batcher<(), Post, Posted>,
    confirms: Batcher<(), Confirm, ()>,
    tallies: Mutex<HashMap<AgentKey, Tally>>,
}

impl Mailboxes {
    pub fn new(
        settings: MailSettings,
        mesh: Arc<Mesh>,
        store: Arc<dyn Store>,
        directory: Arc<Directory>,
        access: Arc<Access>,
    ) -> Arc<Self> {
        let trays = Trays::new(mesh, store.clone(), directory.clone(), settings.redeliver_after);
        let (posts, confirms, tallies) = Default::default();
        Arc::new(Self { settings, store, directory, access, trays, posts, confirms, tallies })
    }

    /// Letters are delivered in the order of these calls, whenever their answers are awaited.
    pub fn post(self: &Arc<Self>, post: Post) -> impl Future<Output = Result<Posted>> + use<> {
        self.posts.submit((), post, self, Self::post_all)
    }

    pub fn confirm(self: &Arc<Self>, mailbox: AgentKey, id: LetterId) -> impl Future<Output = Result<()>> + use<> {
        self.confirms.submit((), Confirm(mailbox, id), self, Self::confirm_all)
    }

    /// Delivers what has waited for an agent that has just registered here.
    pub fn welcome(&self, presence: &Arc<crate::directory::Presence>) {
        self.trays.look_for_mail(presence.clone());
    }

    pub async fn fate(&self, who: &Identity, id: LetterId) -> Result<Fate> {
        match self.store.letter_fate(id).await? {
            Some((sender, fate)) if self.access.may_read(Some(who), [&sender]) => Ok(fate),
            Some(_) => Err(Code::UnknownMessage.because(format!("this user sent no message `{}`", id.0))),
            None => Ok(Fate::Confirmed),
        }
    }

    /// Drops the mail of agents that have been removed.
    pub async fn discard(&self, mailboxes: &[AgentKey]) -> Result<()> {
        self.drop_letters(Dropping::In(mailboxes), "the recipient was removed").await
    }

    /// The leader's chore: finds the mail that a failure has left behind.
    pub async fn sweep(&self) -> Result<()> {
        let mailboxes = self.store.mailboxes(None).await?;
        mailboxes.iter().for_each(|mailbox| drop(self.trays.notify(mailbox, Notice::Look)));
        match &self.directory.gone(mailboxes).await?[..] {
            [] => Ok(()),
            gone => self.discard(gone).await,
        }
    }

    /// The leader's chore: drops what has waited for too long.
    pub async fn expire(&self) -> Result<()> {
        let oldest = Timestamp::now().minus(self.settings.retention);
        self.drop_letters(Dropping::AcceptedBefore(oldest), "it was not confirmed within the retention period").await
    }

    async fn drop_letters(&self, which: Dropping<'_>, reason: &str) -> Result<()> {
        self.store.drop_letters(which, reason, Timestamp::now() + self.settings.retention).await
    }

    async fn post_all(self: Arc<Self>, (): (), posts: Vec<Post>) -> Result<Vec<Result<Posted>>> {
        let (first, ()) = tokio::try_join!(self.store.take_numbers(posts.len() as u64), self.recount(&posts))?;
        let accepted_at = Timestamp::now();
        // For each post: its socket, and its letter with whether the mailbox has room for it.
        let (mut admitted, mut refused, mut order) = (Vec::new(), Vec::new(), Vec::new());
        for (Post { mailbox, sender, socket, frame, key }, id) in posts.into_iter().zip((first..).map(LetterId)) {
            let key = key.map(|key| key.scoped(&sender, &mailbox));
            let letter = Letter { id, mailbox, sender, frame: frame::numbered(frame, id), accepted_at, key };
            let fits = self.admit(&letter);
            if fits { &mut admitted } else { &mut refused }.push(letter);
            order.push((socket, fits));
        }
        let added = self.store.add_letters(&admitted).await?;
        let (mut admitted, mut refused) =
            (admitted.into_iter().zip(added), refused.into_iter().map(|letter| (letter, false)));
        let mut pushes: HashMap<AgentKey, Vec<Pushed>> = HashMap::default();
        let mut outcomes = Vec::new();
        for (socket, fits) in order {
            let Some((letter, added)) = (if fits { admitted.next() } else { refused.next() }) else { break };
            let push = pushes.entry(letter.mailbox.clone()).or_default();
            let id = if added { Ok(letter.id) } else { self.earlier(&letter).await };
            outcomes.push(id.map(|id| (letter.mailbox, id, !added)));
            // For a duplicate the recipient's node looks in the store, since the first may never have been announced.
            push.push(Pushed { socket, letter: added.then_some((letter.id, letter.frame)) });
        }
        let offer = |(mailbox, pushed)| {
            let offered = self.trays.notify(&mailbox, Notice::Posted(pushed)).boxed().shared();
            (mailbox, offered)
        };
        let offers: HashMap<_, _> = pushes.into_iter().map(offer).collect();
        let posted = |(mailbox, id, duplicate)| Posted { id, duplicate, offered: offers[&mailbox].clone() };
        Ok(outcomes.into_iter().map(|outcome| outcome.map(posted)).collect())
    }

    /// The letter that took this one's key. If there is none, this one was refused for lack of room.
    async fn earlier(&self, letter: &Letter) -> Result<LetterId> {
        let earlier = match &letter.key {
            Some(key) => self.store.letter_with_key(key).await?,
            None => None,
        };
        earlier.ok_or_else(|| -> Error {
            Code::RecipientBusy.because(format!("the mailbox of `{}` is full", letter.mailbox.id))
        })
    }

    fn limits(&self) -> [u64; 2] {
        [self.settings.limit, limits::MAILBOX_BYTES]
    }

    async fn recount(&self, posts: &[Post]) -> Result<()> {
        let is_trusted = |tally: &Tally| {
            let little_added =
                tally.added.iter().zip(self.limits()).all(|(added, limit)| added * RECOUNT_SHARE <= limit);
            if tally.refused {
                tally.at.elapsed() < RECOUNT_FULL_AFTER
            } else {
                little_added && tally.at.elapsed() < RECOUNT_AFTER
            }
        };
        let stale: foldhash::HashSet<_> = {
            let mut tallies = self.tallies.lock();
            if tallies.len() == tallies.capacity() {
                tallies.retain(|_, tally| is_trusted(tally));
            }
            posts
                .iter()
                .map(|post| &post.mailbox)
                .filter(|mailbox| !tallies.get(*mailbox).is_some_and(is_trusted))
                .collect()
        };
        let sizes = try_join_all(stale.iter().map(|mailbox| self.store.mailbox_size(mailbox))).await?;
        let tally =
            |size: (u64, u64)| Tally { counted: size.into(), added: [0; 2], at: Instant::now(), refused: false };
        self.tallies.lock().extend(stale.into_iter().cloned().zip(sizes.into_iter().map(tally)));
        Ok(())
    }

    fn admit(&self, letter: &Letter) -> bool {
        let mut tallies = self.tallies.lock();
        let Some(tally) = tallies.get_mut(&letter.mailbox) else { return true };
        let added = [tally.added[0] + 1, tally.added[1] + letter.frame.len() as u64];
        tally.refused |= (0..2).any(|measure| tally.counted[measure] + added[measure] > self.limits()[measure]);
        if !tally.refused {
            tally.added = added;
        }
        !tally.refused
    }

    async fn confirm_all(self: Arc<Self>, (): (), confirms: Vec<Confirm>) -> Result<Vec<Result<()>>> {
        let letters: Vec<_> = confirms.into_iter().map(|Confirm(mailbox, id)| (mailbox, id)).collect();
        self.store.confirm_letters(&letters).await?;
        let mut by_mailbox: HashMap<&AgentKey, Vec<LetterId>> = HashMap::default();
        letters.iter().for_each(|(mailbox, id)| by_mailbox.entry(mailbox).or_default().push(*id));
        by_mailbox.into_iter().for_each(|(mailbox, ids)| drop(self.trays.notify(mailbox, Notice::Confirmed(ids))));
        Ok(vec![Ok(()); letters.len()])
    }
}
