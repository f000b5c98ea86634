//! The Message Bridge: live messages straight to a socket, and durable ones through a mailbox.

mod delivery_window;
mod live;
mod mailbox;

pub use live::{Bundle, Live};
pub use mailbox::{MailSettings, Mailboxes, Post};
