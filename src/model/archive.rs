//! A skill's ZIP. It is only ever read here: nothing in it is run, and the router unpacks nothing onto a disk.

use std::{
    collections::BTreeMap,
    io::{self, Cursor, Read, Write},
};

use serde::Deserialize;
use zip::{ZipArchive, ZipWriter, write::SimpleFileOptions};

use super::{
    Code, Error, Result,
    catalog::{Frontmatter, check_slug},
    excerpt, limits, text,
};

pub const MANIFEST: &str = "SKILL.md";

pub struct Archive<'a> {
    zip: ZipArchive<Cursor<&'a [u8]>>,
    /// The folder that holds it all, if there is one.
    pub folder: Option<String>,
    /// By their paths within the skill.
    pub files: BTreeMap<String, File>,
}

pub struct File {
    index: usize,
    pub bytes: u64,
    pub executable: bool,
}

fn refusal(fault: impl std::fmt::Display) -> Error {
    Code::InvalidCommand.because(format!("the skill's ZIP {fault}"))
}

fn too_large(what: &str, limit: usize) -> Error {
    Code::TooLarge.because(format!("{what} is at most {} MiB", limit >> 20))
}

/// What file managers add of their own.
pub fn is_litter(name: &str) -> bool {
    matches!(name, "__MACOSX" | ".DS_Store" | "Thumbs.db" | "desktop.ini" | ".git" | "__pycache__" | "Icon\r")
        || name.starts_with("._")
}

impl<'a> Archive<'a> {
    /// Checks the names and the declared sizes.
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        if bytes.len() > limits::SKILL_BYTES {
            return Err(too_large("a skill's ZIP", limits::SKILL_BYTES));
        }
        let mut zip = ZipArchive::new(Cursor::new(bytes))
            .map_err(|_| refusal("cannot be read: it is not a ZIP, or is cut short"))?;
        if zip.len() > limits::SKILL_FILES {
            return Err(Code::TooLarge.because(format!("a skill has at most {} files", limits::SKILL_FILES)));
        }
        // Of entries with one name, the library shows only the last, and another program may unpack the first.
        let listed = &bytes[(zip.central_directory_start() as usize).min(bytes.len())..];
        if count_entries(listed) != zip.len() {
            return Err(refusal("has two entries with the same name"));
        }
        let (mut files, mut total) = (BTreeMap::new(), 0_u64);
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index).map_err(|fault| refusal(format!("cannot be read: {fault}")))?;
            let name = entry.name().map_err(|fault| refusal(format!("cannot be read: {fault}")))?.replace('\\', "/");
            let about = |fault| refusal(format!("has `{}`, which {fault}", excerpt(&name, 200).escape_debug()));
            let parts: Vec<_> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
            let is_wanted = !name.ends_with('/') && !parts.is_empty() && !parts.iter().any(|part| is_litter(part));
            if name.starts_with('/') || parts.contains(&"..") || parts.iter().any(|part| part.get(1..2) == Some(":")) {
                return Err(about("could be unpacked outside the skill's folder"));
            }
            if name.contains(|letter: char| letter == '\0' || (is_wanted && letter.is_control())) {
                return Err(about("has a control character"));
            }
            const KIND: u32 = 0o170_000;
            let mode = entry.unix_mode().unwrap_or(0);
            if !matches!(mode & KIND, 0 | 0o100_000 | 0o040_000) {
                return Err(about("is a link or a device"));
            }
            if entry.encrypted() {
                return Err(about("is encrypted"));
            }
            total = total.saturating_add(entry.size());
            let file = File { index, bytes: entry.size(), executable: mode & 0o100 != 0 };
            if is_wanted && files.insert(parts.join("/"), file).is_some() {
                return Err(about("is there twice"));
            }
        }
        if total > limits::SKILL_UNPACKED_BYTES as u64 {
            return Err(too_large("an unpacked skill", limits::SKILL_UNPACKED_BYTES));
        }
        // On most disks, case makes no difference, and a file and a folder cannot share a name.
        let mut names: Vec<_> = files.keys().map(|path| (path.to_lowercase() + "/", path)).collect();
        names.sort_unstable();
        if let Some([(_, path), _]) = names.array_windows().find(|[(one, _), (next, _)]| next.starts_with(one)) {
            return Err(refusal(format!("has `{}` twice, in another case or as a folder", excerpt(path, 200))));
        }
        let top = files.keys().next().and_then(|path| Some(path.split_once('/')?.0.to_owned()));
        let folder = top.filter(|top| files.keys().all(|path| path.split_once('/').is_some_and(|(its, _)| its == top)));
        let within = folder.as_ref().map_or(0, |folder| folder.len() + 1);
        let files = files.into_iter().map(|(path, file)| (path[within..].to_owned(), file)).collect();
        Ok(Self { zip, folder, files })
    }

    /// Checks all of it, and returns the head of its SKILL.md.
    pub fn validate(&mut self) -> Result<Frontmatter> {
        let manifest = self.manifest()?;
        let head = read_frontmatter(&text::decode(&self.read(&manifest, limits::SKILL_TEXT_BYTES)?, MANIFEST)?)?;
        (0..self.zip.len()).try_for_each(|index| self.copy(index, &mut io::sink()))?;
        Ok(head)
    }

    /// The path of its SKILL.md.
    pub fn manifest(&self) -> Result<String> {
        let found = [MANIFEST, "skill.md"].into_iter().find(|name| self.files.contains_key(*name));
        found.map(str::to_owned).ok_or_else(|| refusal("has no SKILL.md, at its top or in its one folder"))
    }

    pub fn read(&mut self, path: &str, most_bytes: usize) -> Result<Vec<u8>> {
        let missing = || Code::NotFound.because(format!("the skill has no file `{}`", excerpt(path, 200)));
        let file = self.files.get(path).ok_or_else(missing)?;
        if file.bytes > most_bytes as u64 {
            return Err(too_large(&format!("`{path}`, to be read here,"), most_bytes));
        }
        let mut content = Vec::new();
        self.copy(file.index, &mut content).map(|()| content)
    }

    /// It never reads much past the size that the entry declares, so the declared sizes bound the work.
    fn copy(&mut self, index: usize, to: &mut impl Write) -> Result<()> {
        let damaged = |fault: io::Error| refusal(format!("cannot be unpacked: {fault}"));
        let entry = self.zip.by_index(index).map_err(|fault| damaged(fault.into()))?;
        let declared = entry.size();
        if io::copy(&mut entry.take(declared + 1), to).map_err(damaged)? != declared {
            return Err(refusal("has a file of another size than it declares"));
        }
        Ok(())
    }
}

/// Walks a central directory, each of whose records gives the lengths of its three fields at bytes 28 to 33.
fn count_entries(directory: &[u8]) -> usize {
    let next = |rest: &&'_ [u8]| {
        let lengths = rest.get(28..34)?.as_chunks().0.iter().map(|length| usize::from(u16::from_le_bytes(*length)));
        Some(46 + lengths.sum::<usize>())
    };
    std::iter::successors(Some(directory), |rest| rest.get(next(rest)?..))
        .take_while(|rest| rest.starts_with(b"PK\x01\x02"))
        .count()
}

fn read_frontmatter(manifest: &str) -> Result<Frontmatter> {
    #[derive(Deserialize)]
    struct Head {
        name: String,
        description: String,
        license: Option<String>,
        compatibility: Option<String>,
        metadata: Option<BTreeMap<String, Note>>,
    }
    /// The specification asks for text, but lists and maps are common.
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Note(serde_saphyr::Spanned<serde_json::Value>);

    let (mut lines, is_fence) = (manifest.trim_start().lines(), |line: &str| line.trim_end() == "---");
    let opens = lines.next().is_some_and(is_fence);
    let Some(length) = lines.clone().position(is_fence).filter(|_| opens) else {
        return Err(Error::field(MANIFEST, "must begin with YAML between two lines of `---`"));
    };
    // The empty line stands for the fence, so that an error gives the line in the file.
    let yaml = [""].into_iter().chain(lines.take(length)).collect::<Vec<_>>().join("\n");
    if yaml.len() > limits::FRONTMATTER_BYTES {
        return Err(Error::field(MANIFEST, format!("its front matter is over {} bytes", limits::FRONTMATTER_BYTES)));
    }
    let faulty = |fault: serde_saphyr::Error| {
        Error::field("SKILL.md front matter", excerpt(fault.without_snippet().to_string().trim(), 300))
    };
    let Head { name, description, license, compatibility, metadata } = serde_saphyr::from_str(&yaml).map_err(faulty)?;
    check_slug(&name, "SKILL.md name")?;
    let description = description.trim().to_owned();
    if !(1..=1024).contains(&description.chars().count()) {
        return Err(Error::field("SKILL.md description", "must be 1 to 1024 characters"));
    }
    let as_text = |(key, Note(note)): (String, Note)| {
        let span = note.defined.span();
        let text = match note.value {
            serde_json::Value::String(text) => text,
            // As it was written, so that version 1.10 is not 1.1.
            serde_json::Value::Number(_) => {
                yaml.chars().skip(span.offset() as usize).take(span.len() as usize).collect()
            }
            other => other.to_string(),
        };
        (key, text)
    };
    let metadata = metadata.map(|metadata| metadata.into_iter().map(as_text).collect());
    Ok(Frontmatter { name, description, license, compatibility, metadata })
}

/// A ZIP of paths, contents and whether each is executable. The same files always give the same bytes.
pub fn pack(files: impl IntoIterator<Item = (String, Vec<u8>, bool)>) -> io::Result<Vec<u8>> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (path, content, executable) in files {
        let options = SimpleFileOptions::default().last_modified_time(zip::DateTime::default());
        zip.start_file(path, options.unix_permissions(if executable { 0o755 } else { 0o644 }))?;
        zip.write_all(&content)?;
    }
    Ok(zip.finish()?.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "---\nname: pdf\ndescription: Reads PDFs\nmetadata:\n  ñ: [a]\n  version: 1.10\n---\nBody";

    fn zip(files: &[(&str, &str)]) -> Vec<u8> {
        pack(files.iter().map(|(path, text)| ((*path).to_owned(), text.as_bytes().to_vec(), false))).unwrap()
    }

    fn outcome(bytes: &[u8]) -> Result<(String, Vec<String>)> {
        let mut archive = Archive::open(bytes)?;
        let head = archive.validate()?;
        assert_eq!(head.metadata.unwrap()["version"], "1.10");
        Ok((head.description, archive.files.into_keys().collect()))
    }

    #[test]
    fn zips_from_macos_and_windows_read_as_a_clean_one() {
        let windows = format!("\u{feff}{}", HEAD.replace('\n', "\r\n"));
        for files in [
            &[("SKILL.md", HEAD), ("scripts/run.py", "")][..],
            &[
                ("pdf/SKILL.md", HEAD),
                ("pdf/scripts/run.py", ""),
                ("pdf/.DS_Store", ""),
                ("__MACOSX/pdf/._SKILL.md", ""),
            ],
            &[("pdf\\SKILL.md", &windows), ("pdf\\scripts\\", ""), ("pdf\\scripts\\run.py", "")],
        ] {
            let expected = ("Reads PDFs".to_owned(), vec!["SKILL.md".to_owned(), "scripts/run.py".to_owned()]);
            assert_eq!(outcome(&zip(files)), Ok(expected));
        }
    }

    #[test]
    fn each_fault_is_named() {
        let with = |path| zip(&[("SKILL.md", HEAD), (path, "")]);
        let mut link = ZipWriter::new_append(Cursor::new(zip(&[("SKILL.md", HEAD)]))).unwrap();
        link.add_symlink("link", "elsewhere", SimpleFileOptions::default()).unwrap();
        let mut twice = with("SKILL.mx");
        for at in 0..twice.len() - 8 {
            if twice[at..].starts_with(b"SKILL.mx") {
                twice[at + 7] = b'd';
            }
        }
        let mut understated = zip(&[("SKILL.md", HEAD), ("big", &"x".repeat(5000))]);
        let record = understated.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
        understated[record + 24..record + 28].copy_from_slice(&10_u32.to_le_bytes());
        let mut overstated = understated.clone();
        overstated[record + 24..record + 28].copy_from_slice(&(101_u32 << 20).to_le_bytes());
        for (bytes, cause) in [
            (with("../up"), "outside"),
            (with("a\\..\\..\\up"), "outside"),
            (with("/root"), "outside"),
            (with("C:/root"), "outside"),
            (link.finish().unwrap().into_inner(), "link"),
            (twice, "same name"),
            (understated, "ZIP"),
            (overstated, "100 MiB"),
            (vec![0; limits::SKILL_BYTES + 1], "10 MiB"),
            (b"not a zip".to_vec(), "cannot be read"),
            (zip(&[("README.md", "")]), "no SKILL.md"),
            (zip(&[("SKILL.md", HEAD), ("a", ""), ("a/b", "")]), "twice"),
            (with("skill.MD"), "twice"),
            (zip(&[("SKILL.md", "# No head")]), "---"),
            (zip(&[("SKILL.md", &HEAD.replace("pdf", "My PDF"))]), "lower-case"),
            (zip(&[("SKILL.md", "---\nname: pdf\n---")]), "description"),
            (zip(&[("SKILL.md", "---\nname: pdf\ndescription: a: b: c\n---")]), "line 3"),
        ] {
            let refusal = outcome(&bytes).unwrap_err().message;
            assert!(refusal.contains(cause), "{cause}: {refusal}");
        }
    }
}
