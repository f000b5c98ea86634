//! The one checkpoint: who is calling, and whether the call may go ahead.

mod identity;
mod target;

use std::sync::Arc;

pub use identity::{DEMO_TOKEN, Tokens, add_user};
pub use target::{Action, Guarded, Target};

use crate::{
    model::{Code, Error, Result, UserId, task::TaskRecord, user::Identity},
    store::Store,
};

/// Someone who looks: a user, or a screen with no token.
pub type Viewer<'a> = Option<&'a Identity>;

pub struct Access {
    pub tokens: Tokens,
    public_directory: bool,
}

impl Access {
    pub fn new(store: Arc<dyn Store>, demo_user: bool, public_directory: bool) -> Arc<Self> {
        Arc::new(Self { tokens: Tokens::new(store, demo_user), public_directory })
    }

    /// Does no I/O, as it is on the path of every message.
    pub fn allows(&self, viewer: Viewer, action: Action, what: &impl Guarded) -> bool {
        let target = what.target();
        let manages = || self.may_read(viewer, [target.owner]);
        match action {
            Action::Find => !target.private || manages(),
            Action::Call => viewer.is_some() && self.allows(viewer, Action::Find, what),
            Action::Register | Action::Represent => viewer.is_some_and(|viewer| viewer.user == *target.owner),
            Action::Manage => manages(),
        }
    }

    /// To one who may not find it, it does not exist.
    pub fn check(&self, who: &Identity, action: Action, what: &impl Guarded) -> Result<()> {
        let Target { kind, id, .. } = what.target();
        if self.allows(Some(who), action, what) {
            Ok(())
        } else if self.allows(Some(who), Action::Find, what) {
            Err(Code::Forbidden.because(format!("{} `{id}` belongs to another user", kind.noun())))
        } else {
            Err(Error::unknown(kind, id))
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
