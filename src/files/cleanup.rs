//! Deletes files: those that nothing names any more, broken uploads, and deletions that were left half done.

use super::{Files, uses::Holder};
use crate::model::{
    Result, TaskId, Timestamp,
    file::{FileChange, FileRecord, FileState, FileUse},
    message::MessageOutcome,
};

const FILES_AT_ONCE: usize = 200;
const USES_AT_ONCE: usize = 200;

impl Files {
    /// The leader's maintenance job: looks at the files that are due. Returns whether more may be.
    pub async fn expire(&self) -> Result<bool> {
        let due = self.store.due_files(Timestamp::now(), FILES_AT_ONCE).await?;
        let mut outcome = Ok(due.len() == FILES_AT_ONCE);
        for file in &due {
            // One that fails must not keep the others.
            if let Err(error) = self.review(file).await {
                outcome = Err(error);
            }
        }
        outcome
    }

    async fn review(&self, file: &FileRecord) -> Result<()> {
        if file.state == FileState::Ready
            && let Some(next) = self.review_uses(file).await?
        {
            self.store.change_file(&file.id, file.state, Some(file.due), FileChange::due(next)).await?;
        } else if self.mark_deleted(file, Some(file.due)).await? {
            self.erase(file).await?;
        }
        Ok(())
    }

    /// Removes the uses that have lapsed. Returns when to look again, unless none is left.
    async fn review_uses(&self, file: &FileRecord) -> Result<Option<Timestamp>> {
        let uses = self.store.file_uses(&file.id, None, USES_AT_ONCE).await?;
        let tasks = named_tasks(&uses);
        let stored = if tasks.is_empty() { tasks } else { self.store.existing_tasks(&tasks).await? };
        let (now, has_more) = (Timestamp::now(), uses.len() == USES_AT_ONCE);
        let mut kept_until = has_more.then_some(now);
        for mut file_use in uses {
            match Holder::of(&file_use) {
                Some(Holder::Task(id)) if stored.contains(&id) => file_use.until = now + self.settings.life,
                Some(Holder::Durable(number)) => {
                    if matches!(self.store.message_outcome(number).await?, Some((_, MessageOutcome::Pending))) {
                        file_use.until = now + self.settings.life;
                        self.store.put_file_use(&file_use).await?;
                    }
                }
                _ => {}
            }
            if file_use.until > now {
                kept_until = kept_until.max(Some(file_use.until));
            } else {
                self.store.remove_file_use(&file_use).await?;
            }
        }
        Ok(kept_until.map(|until| until.min(self.next_check())))
    }

    /// Hides a file and frees its share of the quota, if it is still in the same state and, where given, `due` then.
    /// Says whether it was. It comes due again, in case [`Self::erase`] does not finish.
    pub(super) async fn mark_deleted(&self, file: &FileRecord, due: Option<Timestamp>) -> Result<bool> {
        let again = FileChange::due(Timestamp::now() + self.settings.timeout);
        let change = FileChange { state: Some(FileState::Deleting), charged: Some(0), ..again };
        self.store.change_file(&file.id, file.state, due, change).await
    }

    pub(super) async fn erase(&self, file: &FileRecord) -> Result<()> {
        self.contents.delete(file).await?;
        self.store.remove_file(&file.id).await
    }
}

fn named_tasks(uses: &[FileUse]) -> Vec<TaskId> {
    let task = |file_use: &FileUse| match Holder::of(file_use) {
        Some(Holder::Task(id)) => Some(id),
        _ => None,
    };
    uses.iter().filter_map(task).collect()
}
