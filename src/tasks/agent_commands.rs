//! `a2a.task.update` and `a2a.task.reply`, from an agent's socket or from its relay.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::{Chunk, Report, Reporter, Tasks};
use crate::{
    access::Action,
    model::{
        Address, AgentId, Error, Result,
        a2a::{Message, Role, check_parts},
        command::{TaskReply, TaskUpdate},
        task::TaskRecord,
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
    ) -> Result<Arc<TaskRecord>> {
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
        let reports = checkpoint.map(Report::Checkpoint).into_iter().chain(update);
        let mut tasks = try_join_all(reports.map(|report| self.report(&task_id, by.clone(), report))).await?;
        tasks.pop().ok_or_else(|| Error::unknown_task(task_id))
    }

    pub async fn reply(&self, who: &Identity, address: Option<Address>, command: TaskReply) -> Result<Arc<TaskRecord>> {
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
        let agent = self.directory.find(who, Action::Represent, agent.as_str())?.profile.key();
        Ok(Reporter { agent, address, attempt, sequence: None, metadata: None })
    }
}
