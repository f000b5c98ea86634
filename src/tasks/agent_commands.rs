//! `a2a.task.update` and `a2a.task.reply`, from an agent's socket or from its relay.

use std::sync::Arc;

use futures_util::future::OptionFuture;

use super::{Chunk, Report, Reporter, Tasks};
use crate::{
    access::Action,
    model::{
        Address, AgentId, Error, Result, TaskId,
        a2a::{Message, Role, check_parts},
        command::{TaskReply, TaskUpdate},
        task::TaskHeader,
        user::Identity,
    },
};

impl Tasks {
    /// `address` is the agent's own, where the command comes from.
    pub async fn update(
        &self,
        who: &Identity,
        address: Option<Address>,
        command: TaskUpdate,
    ) -> Result<Arc<TaskHeader>> {
        let (id, by, checkpoint, update) = self.read_update(who, address, command)?;
        let noted = checkpoint.map(|note| self.report(&id, by.clone(), note));
        let updated = update.map(|update| self.report(&id, by, update));
        let noted = OptionFuture::from(noted).await.transpose()?;
        OptionFuture::from(updated).await.transpose()?.or(noted).ok_or_else(|| Error::unknown_task(id))
    }

    /// The same for an update with no checkpoint. It costs no task of the runtime's to wait for `then`, which is
    /// called under a lock and must not block.
    pub fn update_then(
        &self,
        who: &Identity,
        address: Option<Address>,
        command: TaskUpdate,
        then: impl FnOnce(Result<Arc<TaskHeader>>) + Send + Sync + 'static,
    ) {
        match self.read_update(who, address, command) {
            Ok((id, by, None, Some(update))) => self.report_then(&id, by, update, then),
            Ok(_) => then(Err(Error::field("checkpoint", "cannot come with this update"))),
            Err(error) => then(Err(error)),
        }
    }

    /// The task, who reports, and a report each for the checkpoint and for the rest.
    fn read_update(
        &self,
        who: &Identity,
        address: Option<Address>,
        command: TaskUpdate,
    ) -> Result<(TaskId, Reporter, Option<Report>, Option<Report>)> {
        let TaskUpdate {
            target,
            task_id,
            attempt,
            sequence,
            state,
            text,
            message,
            artifact,
            append,
            last_chunk,
            metadata,
            checkpoint,
        } = command;
        let message = match (text, message) {
            (Some(_), Some(_)) => return Err(Error::field("text", "cannot come with a `message`")),
            (text, message) => message.or_else(|| Some(Message::text(Role::Agent, text?))),
        };
        message.iter().try_for_each(|message| check_parts(&message.parts, "message.parts"))?;
        artifact.iter().try_for_each(|artifact| check_parts(&artifact.parts, "artifact.parts"))?;
        let chunk = artifact.map(|artifact| Chunk {
            artifact,
            append: append == Some(true),
            last: last_chunk == Some(true),
            metadata: None,
        });
        if metadata.as_ref().is_some_and(|metadata| !metadata.get().starts_with('{')) {
            return Err(Error::field("metadata", "must be an object"));
        }
        let by = Reporter { metadata, sequence, ..self.reporter(who, &target, address, attempt)? };
        let says_more = checkpoint.is_none() || state.is_some() || message.is_some() || chunk.is_some();
        let update = says_more.then_some(Report::Update { state, message, chunk });
        Ok((task_id, by, checkpoint.map(Report::Checkpoint), update))
    }

    pub async fn reply(&self, who: &Identity, address: Option<Address>, command: TaskReply) -> Result<Arc<TaskHeader>> {
        let TaskReply { target, task_id, attempt, message } = command;
        check_parts(&message.parts, "message.parts")?;
        self.report(&task_id, self.reporter(who, &target, address, attempt)?, Report::Reply(message)).await
    }

    pub fn reporter(
        &self,
        who: &Identity,
        agent: &AgentId,
        address: Option<Address>,
        attempt: Option<u32>,
    ) -> Result<Reporter> {
        let agent = self.directory.find(who, Action::Represent, agent.as_str())?;
        let is_elsewhere = |own| agent.presences.first().is_some_and(|only| only.address != own);
        let is_displaced = !agent.profile.agent.is_shared() && address.is_some_and(is_elsewhere);
        Ok(Reporter { address, is_displaced, attempt, ..Reporter::new(agent.profile.key()) })
    }
}
