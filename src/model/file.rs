//! Stored files: their records, what keeps them, and their names.

use super::{Timestamp, UserId};

/// What a file is called when nobody has named it.
pub const UNNAMED: &str = "file";
/// Leaves room for a suffix within the 255 bytes that file systems allow.
const NAME_BYTES: usize = 200;

#[derive(Debug, Clone, PartialEq)]
pub struct FileRecord {
    pub id: String,
    /// The part of its URL that its id does not give.
    pub secret: String,
    pub owner: UserId,
    pub name: String,
    pub location: Location,
    pub state: FileState,
    /// What it counts against its owner's quota. During an upload, that is what has been reserved.
    pub charged: u64,
    /// This and `sha256` are known once it is ready.
    pub size: u64,
    pub sha256: String,
    /// When the leader next looks at it.
    pub due: Timestamp,
}

/// Where a file's content is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Location {
    Store,
    Bucket,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FileState {
    Uploading,
    Ready,
    /// Nobody can read it, but some of its content may be left.
    Deleting,
}

/// What is `None` stays as it is.
#[derive(Debug, Clone, Default)]
pub struct FileChange {
    pub state: Option<FileState>,
    pub charged: Option<u64>,
    pub size: Option<u64>,
    pub sha256: Option<String>,
    pub due: Option<Timestamp>,
}

/// Says that a task or a message names a file.
#[derive(Debug, Clone, PartialEq)]
pub struct FileUse {
    pub file: String,
    /// The key of the task or the message.
    pub holder: String,
    /// Those at either end.
    pub users: [UserId; 2],
    /// It holds until then, even if its holder is not stored.
    pub until: Timestamp,
}

/// What one user's files count against its quota.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct FileUsage {
    pub files: u64,
    pub bytes: u64,
}

impl Location {
    pub fn name(self) -> &'static str {
        ["store", "bucket"][self as usize]
    }

    /// The size of each piece of a file but the last. It is a part of the stored format.
    pub fn piece_bytes(self) -> usize {
        match self {
            Self::Store => 1 << 20,
            Self::Bucket => 4 << 20,
        }
    }
}

impl std::str::FromStr for Location {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        [Self::Store, Self::Bucket].into_iter().find(|it| it.name() == name).ok_or("not a file's location")
    }
}

impl FileState {
    pub fn name(self) -> &'static str {
        ["uploading", "ready", "deleting"][self as usize]
    }
}

impl std::str::FromStr for FileState {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let all = [Self::Uploading, Self::Ready, Self::Deleting];
        all.into_iter().find(|it| it.name() == name).ok_or("not a file's state")
    }
}

impl FileChange {
    pub fn due(due: Timestamp) -> Self {
        Self { due: Some(due), ..Self::default() }
    }
}

/// A name from someone else, as one that is safe in any folder: no path, not hidden, and not read as an option.
pub fn safe_name(given: &str) -> String {
    let changes_direction = |letter: char| matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let last = given.rsplit(['/', '\\']).next().unwrap_or_default();
    let shown = last.replace(|letter: char| letter.is_control() || changes_direction(letter), "");
    // The end is kept, since it has the extension.
    let end = &shown[shown.ceil_char_boundary(shown.len().saturating_sub(NAME_BYTES))..];
    match end.trim_start_matches(['.', '-', ' ']).trim_end() {
        "" => UNNAMED.to_owned(),
        name => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder_or_hide() {
        let cases = [
            ("año 2026.csv", "año 2026.csv"),
            ("../../notes.txt", "notes.txt"),
            ("C:\\Users\\ana\\plan.pdf", "plan.pdf"),
            (".profile", "profile"),
            ("a\r\nb\u{202e}.txt", "ab.txt"),
            ("..", "file"),
            ("", "file"),
        ];
        for (given, safe) in cases {
            assert_eq!(safe_name(given), safe);
        }
        let long = safe_name(&format!("{}.tar", "ñ".repeat(300)));
        assert!(long.len() <= NAME_BYTES && long.ends_with("ñ.tar"));
    }
}
