//! Notes which tasks and messages name a file. That keeps the file, and lets the users at either end read it.

use super::{Files, Link, link};
use crate::model::{
    Result, TaskId, Timestamp, UserId,
    a2a::Part,
    file::{FileChange, FileRecord, FileState, FileUse},
    message::MessageNumber,
    task::TaskHeader,
    user::token_hash,
};

const LOOKED_UP_AT_ONCE: usize = 500;

#[derive(Debug, Clone)]
pub struct TaskUse {
    pub id: TaskId,
    pub caller: UserId,
    /// Of the task's agent.
    pub owner: UserId,
}

#[derive(Debug, Clone)]
pub struct MessageUse {
    pub sender: UserId,
    pub recipient: UserId,
    /// Of a durable message, once it is stored.
    pub number: Option<MessageNumber>,
}

/// What names a file.
pub(super) enum Holder {
    Task(TaskId),
    Durable(MessageNumber),
    /// All live messages from one user to another, by a digest of the two.
    Live(String),
}

impl Holder {
    fn key(&self) -> String {
        match self {
            Self::Task(id) => format!("task/{id}"),
            Self::Durable(number) => format!("durable/{}", number.0),
            Self::Live(users) => format!("live/{users}"),
        }
    }

    pub(super) fn of(file_use: &FileUse) -> Option<Self> {
        match file_use.holder.split_once('/')? {
            ("task", id) => id.parse().ok().map(Self::Task),
            ("durable", number) => number.parse().ok().map(MessageNumber).map(Self::Durable),
            (_, users) => Some(Self::Live(users.to_owned())),
        }
    }
}

impl TaskUse {
    pub fn of(task: &TaskHeader) -> Self {
        Self { id: task.id.clone(), caller: task.caller.clone(), owner: task.owner.clone() }
    }

    fn users(&self) -> [UserId; 2] {
        [self.caller.clone(), self.owner.clone()]
    }
}

fn links_in<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<Link<'a>> {
    let mut links: Vec<_> = texts.flat_map(Link::all_in).collect();
    links.sort_unstable();
    links.dedup();
    links
}

impl Files {
    /// Keeps the files that `parts` name for as long as the task is stored. Call it before the parts are stored.
    pub async fn attach(&self, task: &TaskUse, parts: &[&Part]) -> Result<()> {
        let links = links_in(parts.iter().copied().flat_map(link::texts));
        self.hold_linked(&links, &Holder::Task(task.id.clone()), &task.users()).await
    }

    /// The same for a message whose content is these pieces of JSON.
    pub async fn attach_to_message(&self, message: &MessageUse, content: &[&str]) -> Result<()> {
        let MessageUse { sender, recipient, number } = message.clone();
        let holder =
            number.map_or_else(|| Holder::Live(token_hash(&format!("{sender}\n{recipient}"))), Holder::Durable);
        let links = links_in(content.iter().copied());
        self.hold_linked(&links, &holder, &[sender, recipient]).await
    }

    /// These tasks have been deleted, so the files that nothing else names go now.
    pub async fn release(&self, tasks: &[TaskId]) -> Result<()> {
        if tasks.is_empty() {
            return Ok(());
        }
        let holders: Vec<String> = tasks.iter().map(|id| Holder::Task(id.clone()).key()).collect();
        let mut files = self.store.remove_file_holders(&holders).await?;
        files.sort_unstable();
        files.dedup();
        for id in &files {
            self.store.change_file(id, FileState::Ready, None, FileChange::due(Timestamp::now())).await?;
        }
        Ok(())
    }

    pub(super) fn task_use(&self, file: &FileRecord, task: &TaskUse) -> FileUse {
        self.new_use(file, &Holder::Task(task.id.clone()), &task.users())
    }

    /// When to look again at a file that is in use. It is half a life before a use that is made now would lapse, so
    /// the recipient of a durable message has at least that long after it confirms.
    pub(super) fn next_check(&self) -> Timestamp {
        Timestamp::now() + self.settings.life / 2
    }

    fn new_use(&self, file: &FileRecord, holder: &Holder, users: &[UserId; 2]) -> FileUse {
        let until = Timestamp::now() + self.settings.life;
        FileUse { file: file.id.clone(), holder: holder.key(), users: users.clone(), until }
    }

    async fn hold_linked(&self, links: &[Link<'_>], holder: &Holder, users: &[UserId; 2]) -> Result<()> {
        for some in links.chunks(LOOKED_UP_AT_ONCE) {
            let ids: Vec<String> = some.iter().map(|link| link.id.to_owned()).collect();
            for file in self.store.files(&ids).await? {
                if file.state == FileState::Ready && some.iter().any(|link| link.opens(&file)) {
                    self.hold(&self.new_use(&file, holder, users)).await?;
                }
            }
        }
        Ok(())
    }

    /// The leader deletes a file only if its due time is still the one from before it read the uses. So it either
    /// sees this use, or finds the time changed, or has deleted the file already.
    async fn hold(&self, file_use: &FileUse) -> Result<()> {
        self.store.put_file_use(file_use).await?;
        if !self.store.change_file(&file_use.file, FileState::Ready, None, FileChange::due(self.next_check())).await? {
            self.store.remove_file_use(file_use).await?;
        }
        Ok(())
    }
}
