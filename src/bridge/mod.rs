//! The Message Bridge. [`Messaging`] takes every message: live, durable, or to a topic.
//!
//! A live message goes from `send` through the mesh to `deliver`, which offers it to the recipient's sink. Word of what
//! became of it returns through `outcomes` to the `ledger`, which answers its sender. A durable one goes to a `mailbox`.

mod advice;
mod deliver;
mod delivery_window;
mod envelope;
mod ledger;
mod mailbox;
mod message;
mod message_ids;
mod outcomes;
mod send;
mod sender;
mod subscriptions;
mod unread;

pub use mailbox::{MailSettings, Mailboxes};
pub use message::{Body, Destination, Message};
pub use send::{Messaging, Unsent};
pub use sender::Sender;
