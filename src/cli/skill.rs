//! `a2a-router skill`.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::remote::{REGISTRY, Router, checked, field, warn};
use crate::{
    model::{
        archive::{self, Archive},
        catalog::Kind,
        json::Json,
        limits, path_segment,
    },
    outbound,
};

#[derive(Args)]
pub struct Skill {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    router: Router,
}

#[derive(Subcommand)]
enum Action {
    /// Publishes a folder with a SKILL.md, or a ZIP of one, as a new skill or as its next revision
    Push {
        #[arg(value_name = "DIR|ZIP")]
        path: PathBuf,
        /// The skill's id [default: the name in its SKILL.md]
        #[arg(long)]
        id: Option<String>,
        /// Hides it from other users
        #[arg(long)]
        private: bool,
    },
    /// Downloads a skill
    Pull {
        id: String,
        /// A folder to make, or a file that ends in .zip for the very bytes that were pushed [default: the skill's name]
        #[arg(value_name = "DIR|ZIP")]
        path: Option<PathBuf>,
        /// [default: the skill's default revision]
        #[arg(long)]
        revision: Option<String>,
    },
    /// Lists the skills, or those that match a query
    List { query: Option<String> },
    /// Removes a skill with all its revisions
    Remove { id: String },
}

impl Skill {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { action, router } = self;
        match action {
            Action::Push { path, id, private } => push(&router, &path, id, private).await,
            Action::Pull { id, path, revision } => pull(&router, &id, path, revision).await,
            Action::List { query } => super::registry::list(&router, [Kind::Skill].into_iter(), query).await,
            Action::Remove { id } => {
                let done =
                    router.registry(Method::DELETE, &format!("skills/{}?force=true", path_segment(&id)), None).await?;
                router.report(&done, &format!("Removed `{id}`."))
            }
        }
    }
}

fn pack(folder: &Path) -> anyhow::Result<Vec<u8>> {
    let (mut files, mut total) = (Vec::new(), 0);
    let walk = walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    // Hidden files, such as `.env.local` or `.npmrc`, often hold secrets, and a skill is for everyone to read.
    let is_wanted = |name: &str| !archive::is_litter(name) && !name.starts_with('.');
    for entry in walk.filter_entry(|entry| is_wanted(&entry.file_name().to_string_lossy())) {
        let entry = entry?;
        let (path, about) = (entry.path(), fs::symlink_metadata(entry.path())?);
        if !about.is_dir() {
            ensure!(about.is_file(), "{} is a link or a device, which a skill cannot have", path.display());
            total += about.len() as usize;
            ensure!(
                total <= limits::SKILL_UNPACKED_BYTES,
                "a skill is at most {} MiB",
                limits::SKILL_UNPACKED_BYTES >> 20
            );
            let name =
                path.strip_prefix(folder)?.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?;
            files.push((name.to_owned(), fs::read(path)?, about.permissions().mode() & 0o100 != 0));
        }
    }
    Ok(archive::pack(files)?)
}

/// The ZIP, and the skill's name.
fn read(path: &Path) -> anyhow::Result<(Vec<u8>, String)> {
    let about = fs::metadata(path)?;
    ensure!(!path.ends_with(archive::MANIFEST), "name its folder instead");
    ensure!(
        about.is_dir() || about.len() <= limits::SKILL_BYTES as u64,
        "a skill's ZIP is at most {} MiB",
        limits::SKILL_BYTES >> 20
    );
    let zip = if about.is_dir() { pack(path)? } else { fs::read(path)? };
    let head = Archive::open(&zip)?.validate()?;
    Ok((zip, head.name))
}

async fn push(router: &Router, path: &Path, id: Option<String>, private: bool) -> anyhow::Result<()> {
    let (zip, name) = read(path).with_context(|| format!("cannot push {}", path.display()))?;
    let id = id.unwrap_or(name);
    let (skill, source) =
        (format!("skills/{}", path_segment(&id)), json!({"archiveContent": BASE64_STANDARD.encode(&zip)}));
    let (upload, hash) = (json!({"archiveUploadSource": source}), hex::encode(Sha256::digest(&zip)));
    let current = async || match router.exists(&skill).await?.as_ref().and_then(|it| it["defaultRevision"].as_str()) {
        Some(name) => router.exists(&format!("{skill}/revisions/{}", last(name))).await,
        None => Ok(None),
    };
    if private && router.exists(&skill).await?.is_some() {
        router.registry(Method::PATCH, &skill, Some(Json::of(&json!({"visibility": "private"})))).await?;
    }
    if let Some(same) = current().await?.filter(|current| current["sha256Hash"] == hash) {
        return router.report(&same, &format!("`{id}` is unchanged, at revision {}.", last(&field(&same, &["name"]))));
    }
    let revision = if router.exists(&skill).await?.is_some() {
        router.registry(Method::POST, &format!("{skill}/revisions"), Some(Json::of(&upload))).await?["response"].take()
    } else {
        let new = json!({"initialRevision": upload, "visibility": private.then_some("private")});
        router.registry(Method::POST, &skill.replacen('/', "?skillId=", 1), Some(Json::of(&new))).await?;
        current().await?.unwrap_or_default()
    };
    warn(&revision);
    router
        .report(&revision, &format!("Pushed `{id}`, revision {}, SHA-256 {hash}.", last(&field(&revision, &["name"]))))
}

fn last(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or_default()
}

async fn pull(router: &Router, id: &str, path: Option<PathBuf>, revision: Option<String>) -> anyhow::Result<()> {
    let skill = format!("skills/{}", path_segment(id));
    let revision = match revision {
        Some(revision) => revision,
        None => last(&field(&router.registry(Method::GET, &skill, None).await?, &["defaultRevision"])).to_owned(),
    };
    let name = format!("{skill}/revisions/{}", path_segment(&revision));
    let about = router.registry(Method::GET, &name, None).await?;
    let response = checked(router.request(Method::GET, &format!("{REGISTRY}/{name}?alt=media"))?).await?;
    let zip = outbound::read(response, limits::SKILL_BYTES).await?;
    ensure!(about["sha256Hash"] == hex::encode(Sha256::digest(&zip)), "the download does not have the revision's hash");
    // The router has checked it, but this machine need not trust the router.
    let mut archive = Archive::open(&zip)?;
    let head = archive.validate()?;
    let path = path.unwrap_or_else(|| head.name.into());
    if path.exists() && !path.read_dir().is_ok_and(|mut inside| inside.next().is_none()) {
        bail!("{} exists already; remove it, or name another place", path.display());
    }
    let written = if path.extension().is_some_and(|end| end == "zip") {
        Ok(fs::write(&path, &zip)?)
    } else {
        unpack(&mut archive, &path)
    };
    written.with_context(|| format!("cannot write {}", path.display()))?;
    router.report(&about, &format!("Pulled `{id}`, revision {revision}, into {}.", path.display()))
}

fn unpack(archive: &mut Archive, folder: &Path) -> anyhow::Result<()> {
    for (name, executable) in
        archive.files.iter().map(|(name, file)| (name.clone(), file.executable)).collect::<Vec<_>>()
    {
        let path = folder.join(&name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(&path, archive.read(&name, limits::SKILL_UNPACKED_BYTES)?)?;
        if executable {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        }
    }
    Ok(())
}
