//! Whether someone may do something, and why: the built-in rules, with the policies on top.

use std::sync::Arc;

use super::{Action, Policies, Target, Viewer};

#[derive(Debug, Clone, PartialEq)]
pub enum Ground {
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
pub type Ruling = Result<Ground, Ground>;

impl Policies {
    pub fn rule(&self, viewer: Viewer, action: Action, target: &Target) -> Ruling {
        let (owns, admin) = viewer.map_or((false, false), |who| (who.user == *target.owner, who.admin));
        let usual = match action {
            // No policy opens what is private, hides a user's own from it, or lets it speak for another's.
            _ if target.private && !owns && !admin => return Err(Ground::Private),
            Action::Find | Action::Represent if owns => return Ok(Ground::Owner),
            Action::Find => Ok(if target.private { Ground::Admin } else { Ground::Open }),
            _ if viewer.is_none() => return Err(Ground::NoToken),
            Action::Register | Action::Represent if !owns => return Err(Ground::NotOwner),
            // It was judged when its owner added it.
            Action::Register if viewer.is_some_and(|who| who.relay) => return Ok(Ground::Owner),
            _ if owns => Ok(Ground::Owner),
            _ => {
                let found = self.rule(viewer, Action::Find, target)?;
                match action {
                    Action::Call if target.has_credentials => Err(Ground::Credentials),
                    Action::Call => Ok(found),
                    _ if admin => Ok(Ground::Admin),
                    _ => Err(Ground::NotOwner),
                }
            }
        };
        match self.verdict(viewer, action, target) {
            Some((true, rule)) => Ok(Ground::Policy(rule)),
            Some((false, rule)) => Err(Ground::Policy(rule)),
            None => usual,
        }
    }
}

/// It follows the target's name in a sentence.
pub fn explain(ruling: &Ruling) -> String {
    let (Ok(ground) | Err(ground)) = ruling;
    match ground {
        Ground::Open => "is open to all, and no policy forbids this",
        Ground::Owner => "is the user's own",
        Ground::Admin => "is open to admins",
        Ground::NoToken => "needs a token for this",
        Ground::Private => "is private",
        Ground::NotOwner => "belongs to another user",
        Ground::Credentials => "has its owner's credentials, and no policy lets this caller use them",
        Ground::Policy(rule) if ruling.is_ok() => return format!("is opened for this by the policy `{rule}`"),
        Ground::Policy(rule) => return format!("is closed for this by the policy `{rule}`"),
    }
    .to_owned()
}
