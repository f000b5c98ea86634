//! Whether someone may do something, and why: the built-in rules, with the policies on top.

use std::sync::Arc;

use super::{Action, Policies, Target, Viewer, policies::Verdict};

#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    Open,
    Owner,
    Admin,
    NoToken,
    Private,
    NotOwner,
    Credentials,
    Policy(Arc<str>),
}

/// Why it is allowed, or why it is not.
pub type Authorization = Result<Reason, Reason>;

impl Policies {
    pub fn rule(&self, viewer: Viewer, action: Action, target: &Target) -> Authorization {
        let (owns, admin) = viewer.map_or((false, false), |who| (who.user == *target.owner, who.admin));
        let usual = match action {
            // No policy opens what is private, hides a user's own from it, or lets it speak for another's.
            _ if target.private && !owns && !admin => return Err(Reason::Private),
            Action::Find | Action::Represent if owns => return Ok(Reason::Owner),
            Action::Find => Ok(if target.private { Reason::Admin } else { Reason::Open }),
            _ if viewer.is_none() => return Err(Reason::NoToken),
            Action::Register | Action::Represent if !owns => return Err(Reason::NotOwner),
            _ if owns => Ok(Reason::Owner),
            _ => {
                let found = self.rule(viewer, Action::Find, target)?;
                match action {
                    Action::Call if target.has_credentials => Err(Reason::Credentials),
                    Action::Call | Action::Subscribe => Ok(found),
                    _ if admin => Ok(Reason::Admin),
                    _ => Err(Reason::NotOwner),
                }
            }
        };
        match self.verdict(viewer, action, target) {
            Some(Verdict { allows: true, rule }) => Ok(Reason::Policy(rule)),
            Some(Verdict { allows: false, rule }) => Err(Reason::Policy(rule)),
            None => usual,
        }
    }
}

/// It follows the target's name in a sentence.
pub fn explain(authorization: &Authorization) -> String {
    let (Ok(reason) | Err(reason)) = authorization;
    match reason {
        Reason::Open => "is open to all, and no policy forbids this",
        Reason::Owner => "is the user's own",
        Reason::Admin => "is open to admins",
        Reason::NoToken => "needs a token for this",
        Reason::Private => "is private",
        Reason::NotOwner => "belongs to another user",
        Reason::Credentials => "has its owner's credentials, and no policy lets this caller use them",
        Reason::Policy(rule) if authorization.is_ok() => return format!("is opened for this by the policy `{rule}`"),
        Reason::Policy(rule) => return format!("is closed for this by the policy `{rule}`"),
    }
    .to_owned()
}
