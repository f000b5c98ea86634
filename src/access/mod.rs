//! The one checkpoint: who is calling, and whether the call may go ahead.

mod identity;

use std::sync::Arc;

pub use identity::{DEMO_TOKEN, Tokens, add_user};

use crate::{
    model::{Code, Error, Result, UserId, agent::Profile, task::TaskRecord, user::Identity},
    store::Store,
};

/// Someone who looks: a user, or a screen with no token.
pub type Viewer<'a> = Option<&'a Identity>;

/// What someone may want to do to an agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// See it in the directory, in `state` and in advice.
    Find,
    /// Send it a message, a resource or a task.
    Call,
    /// Speak, ask or report as it.
    Represent,
    /// Stop it, remove it, or read its instruction.
    Manage,
}

pub struct Access {
    pub tokens: Tokens,
    public_directory: bool,
}

impl Access {
    pub fn new(store: Arc<dyn Store>, demo_user: bool, public_directory: bool) -> Arc<Self> {
        Arc::new(Self { tokens: Tokens::new(store, demo_user), public_directory })
    }

    /// Does no I/O, as it is on the path of every message.
    pub fn allows(&self, viewer: Viewer, action: Action, agent: &Profile) -> bool {
        let owns = || viewer.is_some_and(|viewer| viewer.user == agent.owner);
        let manages = || self.may_read(viewer, [&agent.owner]);
        match action {
            Action::Find => !agent.agent.is_private() || manages(),
            Action::Call => viewer.is_some() && self.allows(viewer, Action::Find, agent),
            Action::Represent => owns(),
            Action::Manage => manages(),
        }
    }

    /// To one who may not find it, an agent does not exist.
    pub fn check(&self, who: &Identity, action: Action, agent: &Profile) -> Result<()> {
        if self.allows(Some(who), action, agent) {
            Ok(())
        } else if self.allows(Some(who), Action::Find, agent) {
            Err(Code::Forbidden.because(format!("agent `{}` belongs to another user", agent.id())))
        } else {
            Err(Error::unknown_agent(agent.id()))
        }
    }

    /// Content shows only to the users at either end, and to admins.
    pub fn may_read<'a>(&self, viewer: Viewer, parties: impl IntoIterator<Item = &'a UserId>) -> bool {
        viewer.is_some_and(|viewer| viewer.admin || parties.into_iter().any(|party| *party == viewer.user))
    }

    /// Another user's task looks like a missing one.
    pub fn check_task(&self, who: &Identity, task: &TaskRecord) -> Result<()> {
        if self.may_read(Some(who), [&task.caller, &task.owner]) { Ok(()) } else { Err(Error::unknown_task(&task.id)) }
    }

    /// Whether `viewer` may see the directory and `state` at all.
    pub fn check_looking(&self, viewer: Viewer) -> Result<()> {
        if viewer.is_some() || self.public_directory {
            return Ok(());
        }
        Err(Code::Unauthorized.because("this router shows its directory only to those with a token"))
    }
}
