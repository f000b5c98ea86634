//! Durable messages, on the sender's side: accepting them into the store, and settling them.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};

use super::delivery_window::{DeliveryWindows, Notice, Pushed};
use crate::{
    access::Access,
    directory::Directory,
    mesh::Mesh,
    model::{
        AgentKey, Code, IdempotencyKey, Result, Timestamp, UserId, frame, limits,
        message::{MessageId, MessageNumber, MessageOutcome, StoredMessage},
        user::Identity,
    },
    queue::{Batcher, CapacityLimiter, Job},
    store::{MessageSelection, Store},
};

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
    pub key: Option<IdempotencyKey>,
}

impl Job for Post {
    fn size(&self) -> usize {
        self.frame.len()
    }
}

pub struct Posted {
    pub id: MessageId,
    /// Whether its idempotency key had been used, so that nothing was added.
    pub duplicate: bool,
    /// Ends when the recipient's node, if there is one, has had its chance to deliver it.
    pub offered: Shared<BoxFuture<'static, ()>>,
}

struct Confirm(AgentKey, MessageNumber);

impl Job for Confirm {}

pub struct Mailboxes {
    settings: MailSettings,
    store: Arc<dyn Store>,
    directory: Arc<Directory>,
    access: Arc<Access>,
    windows: Arc<DeliveryWindows>,
    posts: Batcher<(), Post, Posted>,
    confirms: Batcher<(), Confirm, ()>,
    room: CapacityLimiter<AgentKey>,
}

impl Mailboxes {
    pub fn new(
        settings: MailSettings,
        mesh: Arc<Mesh>,
        store: Arc<dyn Store>,
        directory: Arc<Directory>,
        access: Arc<Access>,
    ) -> Arc<Self> {
        let windows = DeliveryWindows::new(mesh, store.clone(), directory.clone(), settings.redeliver_after);
        let (room, (posts, confirms)) =
            (CapacityLimiter::new([settings.limit, limits::MAILBOX_BYTES]), Default::default());
        Arc::new(Self { settings, store, directory, access, windows, posts, confirms, room })
    }

    /// Messages are delivered in the order of these calls, whenever their answers are awaited.
    pub fn post(self: &Arc<Self>, post: Post) -> impl Future<Output = Result<Posted>> + use<> {
        self.posts.submit((), post, self, Self::post_all)
    }

    pub fn confirm(self: &Arc<Self>, mailbox: AgentKey, id: MessageNumber) -> impl Future<Output = Result<()>> + use<> {
        self.confirms.submit((), Confirm(mailbox, id), self, Self::confirm_all)
    }

    /// Delivers what has waited for an agent that has just registered here.
    pub fn resume_agent(&self, presence: &Arc<crate::directory::Presence>) {
        self.windows.look_for_mail(presence.clone());
    }

    pub async fn outcome(&self, who: &Identity, id: MessageId) -> Result<MessageOutcome> {
        let now = Timestamp::now();
        match self.store.message_outcome(id.message).await? {
            Some((sender, outcome)) if self.access.may_read(Some(who), [&sender]) => Ok(outcome),
            None if id.accepted_at > now.minus(self.settings.retention) => Ok(MessageOutcome::Confirmed),
            _ => Err(Code::UnknownMessage
                .because(format!("`{id}` is another user's message, or is past the retention period"))),
        }
    }

    /// Drops the mail of agents that have been removed.
    pub async fn discard(&self, mailboxes: &[AgentKey]) -> Result<()> {
        self.drop_messages(MessageSelection::In(mailboxes), "the recipient was removed").await
    }

    /// The leader's maintenance job: finds the mail that a failure has left behind.
    pub async fn sweep(&self) -> Result<()> {
        let mailboxes = self.store.mailboxes(None).await?;
        mailboxes.iter().for_each(|mailbox| drop(self.windows.notify(mailbox, Notice::Look)));
        match &self.directory.gone(mailboxes).await?[..] {
            [] => Ok(()),
            gone => self.discard(gone).await,
        }
    }

    /// The leader's maintenance job: drops what has waited for too long.
    pub async fn expire(&self) -> Result<()> {
        let oldest = Timestamp::now().minus(self.settings.retention);
        self.drop_messages(MessageSelection::AcceptedBefore(oldest), "it was not confirmed within the retention period")
            .await
    }

    async fn drop_messages(&self, which: MessageSelection<'_>, reason: &str) -> Result<()> {
        self.store.drop_messages(which, reason, Timestamp::now() + self.settings.retention).await
    }

    async fn post_all(self: Arc<Self>, (): (), posts: Vec<Post>) -> Result<Vec<Result<Posted>>> {
        let sizes: Vec<_> = posts.iter().map(|post| (&post.mailbox, post.frame.len())).collect();
        let room = self.room.admit(&sizes, |mailbox| self.store.mailbox_size(mailbox));
        let (first, fits) = tokio::try_join!(self.store.take_numbers(posts.len() as u64), room)?;
        let (accepted_at, sockets): (_, Vec<_>) = (Timestamp::now(), posts.iter().map(|post| post.socket).collect());
        let message = |(Post { mailbox, sender, frame, key, .. }, id): (Post, MessageNumber)| StoredMessage {
            key: key.map(|key| key.scoped(&sender, &mailbox)),
            frame: frame::numbered(frame, MessageId { message: id, accepted_at }),
            id,
            mailbox,
            sender,
            accepted_at,
        };
        let messages: Vec<_> = posts.into_iter().zip((first..).map(MessageNumber)).map(message).collect();
        let fitting: Vec<_> =
            messages.iter().zip(&fits).filter_map(|(message, fits)| fits.then_some(message)).collect();
        let mut added = self.store.add_messages(&fitting).await?.into_iter();

        let (mut pushes, mut outcomes) = (HashMap::<AgentKey, Vec<Pushed>>::default(), Vec::new());
        for ((message, fits), socket) in messages.into_iter().zip(fits).zip(sockets) {
            let added = fits && added.next() == Some(true);
            let id =
                if added { Ok(MessageId { message: message.id, accepted_at }) } else { self.earlier(&message).await };
            // For a duplicate the recipient's node looks in the store, since the first may never have been announced.
            let pushed = Pushed { socket, message: added.then_some((message.id, message.frame)) };
            pushes.entry(message.mailbox.clone()).or_default().push(pushed);
            outcomes.push(id.map(|id| (message.mailbox, id, !added)));
        }
        let offer = |(mailbox, pushed)| {
            let offered = self.windows.notify(&mailbox, Notice::Posted(pushed)).boxed().shared();
            (mailbox, offered)
        };
        let offers: HashMap<_, _> = pushes.into_iter().map(offer).collect();
        let posted = |(mailbox, id, duplicate)| Posted { id, duplicate, offered: offers[&mailbox].clone() };
        Ok(outcomes.into_iter().map(|outcome| outcome.map(posted)).collect())
    }

    /// The message that took this one's key. If there is none, this one was refused for lack of room.
    async fn earlier(&self, message: &StoredMessage) -> Result<MessageId> {
        let earlier = match &message.key {
            Some(key) => self.store.message_with_key(key).await?,
            None => None,
        };
        earlier.ok_or_else(|| Code::RecipientBusy.because(format!("the mailbox of `{}` is full", message.mailbox.id)))
    }

    async fn confirm_all(self: Arc<Self>, (): (), confirms: Vec<Confirm>) -> Result<Vec<Result<()>>> {
        let (count, mut by_mailbox) = (confirms.len(), HashMap::<AgentKey, Vec<MessageNumber>>::default());
        confirms.into_iter().for_each(|Confirm(mailbox, id)| by_mailbox.entry(mailbox).or_default().push(id));
        self.store
            .confirm_messages(&by_mailbox.iter().map(|(mailbox, ids)| (mailbox, &ids[..])).collect::<Vec<_>>())
            .await?;
        by_mailbox.into_iter().for_each(|(mailbox, ids)| drop(self.windows.notify(&mailbox, Notice::Confirmed(ids))));
        Ok(vec![Ok(()); count])
    }
}
