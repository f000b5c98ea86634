//! The fixed limits that the manifest and the docs state.

use std::time::Duration;

const MIB: usize = 1 << 20;

pub const FRAME_BYTES: usize = 8 * MIB;
/// A socket with no token has nothing to send but `auth`.
pub const TOKENLESS_FRAME_BYTES: usize = 64 << 10;
pub const JSON_DEPTH: usize = 100;
/// In a profile, a card or a request to the MCP server.
pub const JSON_VALUES: usize = 250_000;
pub const COMMAND_ID_BYTES: usize = 256;
pub const PROFILE_BYTES: usize = 256 << 10;
pub const NAME_CHARS: usize = 256;
pub const PROJECT_BYTES: usize = 64 << 10;
pub const STATE_ITEMS: usize = 200;
/// How much of a description or a text `state` shows.
pub const STATE_TEXT_CHARS: usize = 500;
pub const DIRECTORY_PAGE: usize = 1000;
/// What may wait for one reader before those who write to it are refused.
pub const UNREAD_BYTES: usize = 16 * MIB;
pub const MAILBOX_BYTES: u64 = 256 * MIB as u64;
pub const TASK_BYTES: usize = 256 * MIB;
pub const TASK_ARTIFACTS: usize = 1000;
pub const ARTIFACT_ID_BYTES: usize = 256;
/// How many of its latest follow-ups a task knows by their idempotency keys.
pub const FOLLOW_UP_KEYS: usize = 32;
/// How many tasks one `agent.start` may list as `running`.
pub const RUNNING_TASKS: usize = 100_000;
pub const CHECKPOINT_BYTES: usize = 16 << 10;
pub const TASK_HOOKS: usize = 10;
pub const TASK_ATTEMPTS: u32 = 5;
pub const TASK_TIMEOUT: Duration = Duration::from_hours(1);
/// The default time-out of a task that is paused, or waits for an offline agent.
pub const TASK_WAIT: Duration = Duration::from_hours(7 * 24);
pub const IDEMPOTENCY_KEY_LIFE: Duration = Duration::from_hours(24);
pub const HANDSHAKE: Duration = Duration::from_secs(10);

pub const FILE_BYTES: u64 = 5 << 30;
/// How many files one user may have uploaded at a time.
pub const USER_FILES: u64 = 100_000;
/// The least that a socket may state as its `maxFrameBytes`.
pub const LEAST_MAX_FRAME_BYTES: usize = 64 << 10;

pub const TOOLS_BYTES: usize = 4 * MIB;
pub const SKILL_BYTES: usize = 10 * MIB;
pub const SKILL_UNPACKED_BYTES: usize = 100 * MIB;
pub const SKILL_FILES: usize = 10_000;
/// SKILL.md, and any other file that the router reads out.
pub const SKILL_TEXT_BYTES: usize = MIB;
pub const FRONTMATTER_BYTES: usize = 16 << 10;
pub const SKILL_REVISIONS: usize = 200;
pub const QUERY_BYTES: usize = 4096;
pub const DESCRIPTION_CHARS: usize = 2048;
/// For one user, on one node.
pub const SUBSCRIPTIONS: usize = 100_000;
