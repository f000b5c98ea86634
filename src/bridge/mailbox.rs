//! Durable messages, on the sender's side: accepting them into the store, and settling them.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};

use super::{
    delivery_window::{DeliveryWindows, Notice, Pushed},
    message_ids::MessageIds,
};
use crate::{
    access::{Access, Action},
    directory::{Directory, Presence},
    mesh::{Mesh, Method},
    model::{
        Address, AgentId, AgentKey, Code, IdempotencyKey, MessageId, Result, Timestamp, UserId,
        frame::{ErrorFrame, Frame, Undelivered},
        json, limits,
        message::{MessageNumber, MessageOutcome, MessageRef, StoredMessage},
        user::Identity,
    },
    queue::{Amount, Batcher, CapacityLimiter, Counter, Job},
    store::{BUCKET_BYTES, MessageSelection, Store},
};

const SWEPT_AT_ONCE: usize = 5000;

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
    ids: MessageIds,
    mesh: Arc<Mesh>,
    store: Arc<dyn Store>,
    directory: Arc<Directory>,
    access: Arc<Access>,
    windows: Arc<DeliveryWindows>,
    /// By sender, so that no user waits behind another's.
    posts: Batcher<UserId, Post, Posted>,
    confirms: Batcher<(), Confirm, ()>,
    capacity: CapacityLimiter<AgentKey>,
}

impl Counter<AgentKey> for Mailboxes {
    async fn count(&self, mailbox: &AgentKey) -> Result<Amount> {
        self.store.mailbox_size(mailbox).await.map(|[items, bytes]| Amount { items, bytes })
    }

    async fn head(&self, mailbox: &AgentKey) -> Result<Option<u64>> {
        Ok(self.store.mailbox_head(mailbox).await?.map(|number| number.0))
    }
}

impl Mailboxes {
    pub async fn open(
        settings: MailSettings,
        mesh: Arc<Mesh>,
        store: Arc<dyn Store>,
        directory: Arc<Directory>,
        access: Arc<Access>,
    ) -> Result<Arc<Self>> {
        let ids = MessageIds::load(&*store).await?;
        let windows = DeliveryWindows::new(mesh.clone(), store.clone(), directory.clone(), settings.redeliver_after);
        let capacity = CapacityLimiter::new(Amount { items: settings.limit, bytes: limits::MAILBOX_BYTES });
        let (posts, confirms, agents) = (Batcher::default(), Batcher::default(), directory.clone());
        mesh.serve(Method::Dropped, move |_, (address, notice): (Address, ErrorFrame), _| {
            if let Some(sender) = agents.at(address) {
                sender.connection.iter().for_each(|connection| connection.sink.send(Frame::Error(notice.clone())));
            }
        });
        Ok(Arc::new(Self { settings, ids, mesh, store, directory, access, windows, posts, confirms, capacity }))
    }

    /// Messages are delivered in the order of these calls, whenever their answers are awaited.
    pub(super) fn post(self: &Arc<Self>, post: Post) -> impl Future<Output = Result<Posted>> + use<> {
        self.posts.submit(post.sender.clone(), post, self, Self::post_all)
    }

    pub async fn confirm(self: &Arc<Self>, who: &Identity, agent: &AgentId, id: &MessageId) -> Result<()> {
        let number = MessageIds::parse(id)?.number;
        let mailbox = self.directory.find(who, Action::Represent, agent.as_str())?.profile.key();
        self.confirms.submit((), Confirm(mailbox, number), self, Self::confirm_all).await
    }

    /// Delivers what has waited for an agent that has just registered here.
    pub fn resume_agent(&self, presence: &Arc<Presence>) {
        self.windows.look_for_mail(presence.clone());
    }

    pub async fn outcome(&self, who: &Identity, id: &MessageId) -> Result<MessageOutcome> {
        let message = MessageIds::parse(id)?;
        let unknown = || {
            Code::UnknownMessage
                .because(format!("`{id}` was never issued, is another user's, or is past the retention period"))
        };
        if !self.ids.was_issued(id, message) {
            return Err(unknown());
        }
        match self.store.message_outcome(message.number).await? {
            Some((sender, outcome)) if self.access.may_read(Some(who), [&sender]) => Ok(outcome),
            None if message.accepted_at > Timestamp::now().minus(self.settings.retention) => {
                Ok(MessageOutcome::Confirmed)
            }
            _ => Err(unknown()),
        }
    }

    /// An agent's client has closed its socket since a frame was too large, and the largest had `frame_bytes`. So that
    /// one is too large whatever the limit, and if it is a durable message, it would block the mailbox for ever.
    pub async fn drop_oversized(&self, presence: &Presence, frame_bytes: usize) -> Result<()> {
        let mailbox = presence.profile.key();
        let (oversized, others) = self.windows.split_by_size(presence.address, frame_bytes.max(BUCKET_BYTES + 1));
        let reason = format!("the recipient's client takes no frame of {frame_bytes} bytes, and closed with 1009");
        for number in oversized {
            let Some((_, frame)) =
                self.store.messages(&mailbox, &others, 1, 1).await?.pop().filter(|it| it.0 == number)
            else {
                continue;
            };
            self.drop_messages(MessageSelection::Large(number), &reason).await?;
            drop(self.windows.notify(&mailbox, Notice::Confirmed(vec![number])));
            if let Some((sender, _)) = self.store.message_outcome(number).await? {
                self.tell_dropped(&sender, &frame, &reason);
            }
        }
        Ok(())
    }

    /// Tells the agent that sent a message, if it is online.
    fn tell_dropped(&self, user: &UserId, frame: &str, reason: &str) {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Names {
            r#type: String,
            from: String,
            #[serde(alias = "target")]
            to: String,
            message_id: MessageId,
        }
        let Ok(Names { r#type, from, to, message_id }) = json::parse(frame, "") else { return };
        let sender = self.directory.entry(&from).filter(|agent| agent.profile.owner == *user);
        let names = Undelivered {
            from: Some(from),
            to: Some(to),
            message_id: Some(message_id),
            count: 1,
            ..Undelivered::default()
        };
        let error = Code::TooLarge.because(format!("the durable message was dropped: {reason}"));
        let notice = ErrorFrame { id: None, command: Some(r#type), error, undelivered: Some(names) };
        for presence in sender.into_iter().flat_map(|sender| sender.presences) {
            self.mesh.tell([presence.address.node], Method::Dropped, &(presence.address, &notice));
        }
    }

    /// Drops the mail of agents that have been removed.
    pub async fn discard(&self, mailboxes: &[AgentKey]) -> Result<()> {
        self.drop_messages(MessageSelection::In(mailboxes), "the recipient was removed").await
    }

    /// The leader's maintenance job: finds the mail that a failure has left behind. Each call looks at the next
    /// mailboxes, and `after` holds its place.
    pub async fn sweep(&self, after: &mut Option<AgentKey>) -> Result<()> {
        let mut mailboxes = self.store.mailboxes_after(after.as_ref(), SWEPT_AT_ONCE).await?;
        if mailboxes.is_empty() && after.is_some() {
            mailboxes = self.store.mailboxes_after(None, SWEPT_AT_ONCE).await?;
        }
        *after = mailboxes.last().cloned();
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

    async fn post_all(self: Arc<Self>, _: UserId, posts: Vec<Post>) -> Result<Vec<Result<Posted>>> {
        let sizes: Vec<_> = posts.iter().map(|post| (&post.mailbox, post.frame.len())).collect();
        let fits = self.capacity.admit(&sizes, &*self).await?;
        // What is refused costs no write.
        let first = if fits.contains(&true) { self.store.take_numbers(posts.len() as u64).await? } else { 0 };
        let (accepted_at, sockets): (_, Vec<_>) = (Timestamp::now(), posts.iter().map(|post| post.socket).collect());
        let (mut messages, mut ids) = (Vec::new(), Vec::new());
        for (Post { mailbox, sender, mut frame, key, .. }, number) in
            posts.into_iter().zip((first..).map(MessageNumber))
        {
            let id = self.ids.format(MessageRef { number, accepted_at });
            frame.pop();
            frame += &format!(r#","messageId":"{id}"}}"#);
            let key = key.map(|key| key.scoped(&sender, &mailbox));
            messages.push(StoredMessage { key, frame, id: number, mailbox, sender, accepted_at });
            ids.push(id);
        }
        let fitting: Vec<_> =
            messages.iter().zip(&fits).filter_map(|(message, fits)| fits.then_some(message)).collect();
        let mut added = self.store.add_messages(&fitting).await?.into_iter();

        let (mut pushes, mut outcomes) = (HashMap::<AgentKey, Vec<Pushed>>::default(), Vec::new());
        for (((message, fits), socket), id) in messages.into_iter().zip(fits).zip(sockets).zip(ids) {
            let added = fits && added.next() == Some(true);
            let id = if added { Ok(id) } else { self.earlier(&message).await };
            if id.is_ok() {
                // For a duplicate the recipient's node looks in the store, since the first may never have been announced.
                let pushed = Pushed { socket, message: added.then_some((message.id, message.frame)) };
                pushes.entry(message.mailbox.clone()).or_default().push(pushed);
            }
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
        earlier
            .map(|earlier| self.ids.format(earlier))
            .ok_or_else(|| Code::RecipientBusy.because(format!("the mailbox of `{}` is full", message.mailbox.id)))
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
