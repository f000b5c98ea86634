//! `--output`: saves what a task has given as files in a folder.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use reqwest::{Method, Response};
use tokio::{fs::File, io::AsyncWriteExt};

use super::{
    progress::progress_bar,
    remote::{Router, checked, plain},
};
use crate::{
    files::{self, Link},
    model::{
        a2a::{Artifact, Part},
        file::safe_name,
        text::from_base64,
    },
};

/// The name of what has none.
const ANSWER: &str = "answer";

pub struct Output<'a> {
    router: &'a Router,
    folder: &'a Path,
}

enum Content {
    Inline(Vec<u8>),
    Download(Box<Response>),
}

impl<'a> Output<'a> {
    /// Makes the folder at once, so that a wrong one shows before any work is done.
    pub fn open(router: &'a Router, folder: &'a Path) -> anyhow::Result<Self> {
        std::fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
        Ok(Self { router, folder })
    }

    /// Each part becomes a file, but an artifact's unnamed texts become one. A part that fails does not stop the rest.
    pub async fn save(&self, artifacts: Vec<Artifact>) -> anyhow::Result<()> {
        let mut failures = 0;
        for artifact in artifacts {
            let (texts, mut parts): (Vec<_>, Vec<_>) =
                artifact.parts.into_iter().partition(|part| part.text.is_some() && part.filename.is_none());
            let text: String = texts.into_iter().filter_map(|part| part.text).collect();
            if !text.is_empty() {
                parts.insert(0, Part::text(text));
            }
            for part in parts {
                let name = name_of(&part, artifact.name.as_deref());
                if let Err(error) = self.save_part(part, &name).await {
                    eprintln!("warning: cannot save {name}: {error:#}");
                    failures += 1;
                }
            }
        }
        ensure!(failures == 0, "{failures} of the answer's files could not be saved");
        Ok(())
    }

    async fn save_part(&self, part: Part, name: &str) -> anyhow::Result<()> {
        let Some(content) = self.content(part).await? else { return Ok(()) };
        let (path, file) = self.create(name).await?;
        if let Err(error) = write(content, file, name).await {
            _ = std::fs::remove_file(&path);
            return Err(error);
        }
        eprintln!("Saved {}", path.display());
        Ok(())
    }

    /// A router's file is fetched from `--router`, whichever host its URL names. No other URL is followed.
    async fn content(&self, part: Part) -> anyhow::Result<Option<Content>> {
        let bytes = match part {
            Part { text: Some(text), .. } => text.into_bytes(),
            Part { data: Some(data), .. } => data.get().as_bytes().to_vec(),
            Part { raw: Some(raw), .. } => from_base64(&raw).context("it is not base64")?,
            Part { url, .. } => {
                let url = url.unwrap_or_default();
                let Some(link) = Link::all_in(&url).next() else {
                    eprintln!("Not saved, since it is not on this router: {}", plain(&url));
                    return Ok(None);
                };
                let request = self.router.request(Method::GET, &format!("{}/{link}", files::PATH))?;
                return Ok(Some(Content::Download(Box::new(checked(request).await?))));
            }
        };
        Ok(Some(Content::Inline(bytes)))
    }

    /// A new file. Where `report.txt` exists, it is `report-2.txt`, and so on.
    async fn create(&self, name: &str) -> anyhow::Result<(PathBuf, File)> {
        let (stem, extension) = name.split_at(name.find('.').unwrap_or(name.len()));
        let (mut path, mut number) = (self.folder.join(name), 1);
        loop {
            match File::create_new(&path).await {
                Ok(file) => return Ok((path, file)),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                Err(error) => return Err(error.into()),
            }
            path = self.folder.join(format!("{stem}-{number}{extension}"));
        }
    }
}

/// Its own name, or else its artifact's.
fn name_of(part: &Part, artifact: Option<&str>) -> String {
    if let Some(name) = &part.filename {
        return safe_name(name);
    }
    let extension = match part.media_type.as_deref() {
        Some("text/plain") => ".txt",
        Some("application/json") => ".json",
        _ if part.text.is_some() => ".txt",
        _ if part.data.is_some() => ".json",
        _ => "",
    };
    let name = safe_name(artifact.filter(|name| !name.is_empty()).unwrap_or(ANSWER));
    if name.contains('.') { name } else { name + extension }
}

async fn write(content: Content, mut file: File, name: &str) -> anyhow::Result<()> {
    match content {
        Content::Inline(bytes) => file.write_all(&bytes).await?,
        Content::Download(mut response) => {
            let bar = progress_bar(name, response.content_length());
            while let Some(chunk) = response.chunk().await.ok().context("the download was cut off")? {
                file.write_all(&chunk).await?;
                bar.inc(chunk.len() as u64);
            }
        }
    }
    Ok(file.flush().await?)
}
