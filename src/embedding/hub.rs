//! Where a model comes from: a folder, or the Hugging Face hub, from which it is fetched once.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use reqwest::StatusCode;
use tokio::{fs, io::AsyncWriteExt};

use crate::outbound;

pub const DEFAULT_MODEL: &str = "ibm-granite/granite-embedding-97m-multilingual-r2";

pub const CONFIG: &str = "config.json";
pub const MODULES: &str = "modules.json";
pub const POOLING: &str = "1_Pooling/config.json";
pub const LENGTHS: &str = "sentence_bert_config.json";
pub const EXTRAS: &str = "config_sentence_transformers.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const WEIGHTS: &str = "model.safetensors";

/// With whether each is needed. The weights come last, so a folder that has them is whole.
const FILES: [(&str, bool); 7] = [
    (CONFIG, true),
    (MODULES, false),
    (POOLING, false),
    (LENGTHS, false),
    (EXTRAS, false),
    (TOKENIZER, true),
    (WEIGHTS, true),
];
/// A mirror may fetch a whole file before it sends any.
const SILENCE: Duration = Duration::from_mins(5);

#[derive(Debug, Clone)]
pub enum Source {
    Folder(PathBuf),
    Hub { name: String, endpoint: String, token: Option<String>, folder: PathBuf },
}

pub struct Progress<'a> {
    pub file: &'a str,
    pub bytes: u64,
    pub total: Option<u64>,
}

impl std::fmt::Display for Progress<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.file, self.bytes / 1_000_000)?;
        self.total.iter().try_for_each(|total| write!(f, " of {}", total / 1_000_000))?;
        f.write_str(" MB")
    }
}

impl Source {
    /// `setting` is a folder, a name on the hub, or `none`. What is fetched is kept below `models`.
    pub fn of(
        setting: &str,
        endpoint: &str,
        token: Option<String>,
        models: impl FnOnce() -> Result<PathBuf>,
    ) -> Result<Option<Self>> {
        let is_word = |word: &str| {
            word.starts_with(|first: char| first.is_ascii_alphanumeric())
                && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
        };
        Ok(Some(match setting.split_once('/') {
            _ if setting.eq_ignore_ascii_case("none") => return Ok(None),
            _ if Path::new(setting).is_dir() => Self::Folder(setting.into()),
            Some((owner, model)) if is_word(owner) && is_word(model) => Self::Hub {
                name: setting.to_owned(),
                endpoint: endpoint.trim_end_matches('/').to_owned(),
                token,
                folder: models()?.join(owner).join(model),
            },
            _ => {
                bail!("A2A_DECISION_MODEL is `{setting}`, which is no folder, no name like owner/model, and not `none`")
            }
        }))
    }

    /// Returns the model's folder, and fetches what that lacks. Processes that share the folder fetch it once.
    pub async fn fetch(&self, mut report: impl FnMut(Progress)) -> Result<&Path> {
        let (name, endpoint, token, folder) = match self {
            Self::Hub { name, endpoint, token, folder } if !folder.join(WEIGHTS).exists() => {
                (name, endpoint, token, folder)
            }
            Self::Hub { folder, .. } | Self::Folder(folder) => return Ok(folder),
        };
        let fetch = async {
            fs::create_dir_all(folder.join(POOLING).parent().unwrap_or(folder))
                .await
                .context(folder.display().to_string())?;
            let lock = std::fs::File::create(folder.join(".lock"))?;
            let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
            let http =
                reqwest::Client::builder().connect_timeout(Duration::from_secs(15)).read_timeout(SILENCE).build()?;
            for (file, is_needed) in FILES.into_iter().filter(|(file, _)| !folder.join(file).exists()) {
                let request = http.get(format!("{endpoint}/{name}/resolve/main/{file}"));
                let sent = token.iter().fold(request, reqwest::RequestBuilder::bearer_auth).send().await;
                let mut response = sent.map_err(outbound::failure)?;
                match response.status() {
                    StatusCode::OK => {}
                    StatusCode::NOT_FOUND if !is_needed => continue,
                    status => {
                        bail!("the hub answered {status} for {file}; check the name, and set HF_TOKEN if it is private")
                    }
                }
                let (part, total, mut bytes) = (folder.join(".part"), response.content_length(), 0);
                let mut saved = fs::File::create(&part).await?;
                while let Some(chunk) = response.chunk().await.map_err(outbound::failure)? {
                    saved.write_all(&chunk).await?;
                    bytes += chunk.len() as u64;
                    report(Progress { file, bytes, total });
                }
                saved.flush().await?;
                saved.sync_all().await?;
                fs::rename(part, folder.join(file)).await?;
            }
            Ok(&**folder)
        };
        fetch.await.with_context(|| format!("cannot fetch the model {name}"))
    }
}
