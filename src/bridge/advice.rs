//! Asking the Decision Agent on an agent's behalf, by a command or by a direct message to it.

use super::{
    message::{Body, Message},
    send::Messaging,
    sender::Sender,
};
use crate::{
    model::{
        DECISION_ADDRESS, Error, Result,
        advice::Advice,
        agent::Profile,
        frame::{DirectMessage, Frame},
        json::{self, Json},
        user::Identity,
    },
    monitor::{ChatKind, Content, Parties},
};

impl Messaging {
    /// The chat shows the question and the answer.
    pub async fn advise(
        &self,
        who: &Identity,
        requester: &Profile,
        project: String,
        limit: Option<usize>,
    ) -> Result<Advice> {
        let (who, question) = (who.through(Some(requester.id())), Content::text(&project));
        self.decision.check_advice(&who)?;
        let advice = self.decision.advise(&who, project, limit).await?;
        let [asker, adviser] = [requester, &self.decision.entry.profile].map(|profile| Some(profile.id()));
        let parties = Parties::of(None, [requester]);
        self.monitor.chat(ChatKind::Message, [asker, adviser], parties.clone(), || question);
        self.monitor.chat(ChatKind::Advice, [adviser, asker], parties, || Content::text(&advice.summary()));
        Ok(advice)
    }

    pub(super) async fn ask_decision_agent(&self, sender: &Sender, message: Message<'_>) -> Result<()> {
        let (Some(requester), Body::Text { text, .. }) = (sender.profile(), message.body) else {
            return Err(Error::field("from", "is missing"));
        };
        let advice = self.advise(sender.who(), requester, json::parse(text, "text")?, None).await?;
        if message.id.is_some() {
            sender.sink.acknowledge(message.id, message.kind().name());
        }
        sender.sink.send(Frame::Direct(DirectMessage {
            from: self.decision.entry.profile.id().clone(),
            from_address: DECISION_ADDRESS.to_owned(),
            to: requester.id().clone(),
            text: advice.summary(),
            data: Some(Json::of(&advice)),
            traceparent: message.traceparent.map(str::to_owned),
            message_id: None,
        }));
        Ok(())
    }
}
