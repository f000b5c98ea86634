//! The Message Bridge: live messages straight to a socket, and durable ones through a mailbox.

mod live;
mod mailbox;
mod tray;

pub use live::{Bundle, Live};
pub use mailbox::{MailSettings, Mailboxes, Post};
