//! The leader's index and model, and the threads on which they work. These have a low priority, and route nothing.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use tokio::sync::{Mutex, Notify, oneshot};

use super::{calibrated_model::CalibratedModel, embeddings::Embeddings, index::Index, subjects::Digest};
use crate::{
    embedding::{Progress, Source},
    model::{Error, Result, catalog::Key},
    queue::DirtySet,
    registry::Registry,
    store::Store,
};

const SOUGHT_AT_ONCE: usize = 1000;
/// A question may have to wait for this much background work.
const TURN: Duration = Duration::from_millis(30);
/// A question waits for the vectors of this many new documents, so that an agent is found as soon as it is there.
const FEW: usize = 50;
const PROGRESS_EVERY: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_mins(30);

#[derive(Default)]
pub struct State {
    pub index: Index,
    model: ModelState,
}

/// The model is loaded at most once in each term as leader.
#[derive(Default)]
enum ModelState {
    #[default]
    NotLoaded,
    Loaded(Box<CalibratedModel>),
    Failed,
}

/// The vectors to look for in the store, and the blobs to delete.
#[derive(Default)]
struct BlobWork {
    sought: Vec<(String, Digest)>,
    abandoned: Vec<String>,
}

#[derive(Default)]
struct Computed {
    blobs: Vec<(String, Vec<u8>)>,
    has_more: bool,
}

impl State {
    pub fn calibrated_model(&self) -> Option<&CalibratedModel> {
        if let ModelState::Loaded(model) = &self.model { Some(model) } else { None }
    }

    /// Whether a little more work would give every document its vectors.
    pub fn is_nearly_ready(&self) -> bool {
        self.calibrated_model().is_some()
            && (self.index.unsought.len() + self.index.seeking > 0 || (1..=FEW).contains(&self.index.uncomputed.len()))
    }
}

pub struct RankingWorker {
    registry: Arc<Registry>,
    store: Arc<dyn Store>,
    /// Its lock is the queue of questions, in which background work takes turns.
    state: Arc<Mutex<State>>,
    threads: OnceLock<Option<rayon::ThreadPool>>,
    stale: DirtySet<Key>,
    /// The model's folder, once it is on disk.
    folder: OnceLock<PathBuf>,
    stepping: Mutex<()>,
    pub wake: Notify,
}

fn threads() -> Option<rayon::ThreadPool> {
    let half = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(half).thread_name(|_| "decision".to_owned());
    // Only on Linux is a priority the thread's own, and not the whole process's.
    let lower = |_| _ = cfg!(target_os = "linux").then(|| rustix::process::nice(10));
    pool.start_handler(lower).panic_handler(drop).build().ok()
}

fn blob(calibrated_model: &CalibratedModel, digest: &Digest) -> String {
    format!("vectors/1/{}/{}", calibrated_model.model.fingerprint, hex::encode(digest))
}

impl RankingWorker {
    pub fn new(registry: Arc<Registry>, store: Arc<dyn Store>) -> Arc<Self> {
        let (state, threads, stale, folder, stepping, wake) = Default::default();
        Arc::new(Self { registry, store, state, threads, stale, folder, stepping, wake })
    }

    pub fn changed(&self, key: &Key) {
        self.stale.mark(|| key.clone());
    }

    /// Gets the model onto this node's disk, however long that takes.
    pub async fn fetch(&self, source: Source) {
        let (mut told, mut pause) = (None::<Instant>, FIRST_RETRY);
        let mut report = |progress: Progress| {
            if told.is_none_or(|told| told.elapsed() > PROGRESS_EVERY) {
                tracing::info!("fetching the Decision Agent's model, {progress}; until then it ranks by keywords");
                told = Some(Instant::now());
            }
        };
        let folder = loop {
            match source.fetch(&mut report).await {
                Ok(folder) => break folder,
                Err(error) => tracing::warn!("{error:#}; trying again in {}", humantime::format_duration(pause)),
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY.min(3 * pause);
        };
        _ = self.folder.set(folder.to_owned());
        self.wake.notify_one();
    }

    pub fn has_model(&self) -> bool {
        self.folder.get().is_some()
    }

    /// Runs `work` in its turn, on an index that is up to date.
    pub async fn run_in_turn<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> Result<T> {
        let (this, mut state, (answer, answered)) =
            (self.clone(), self.state.clone().lock_owned().await, oneshot::channel());
        if let Some(threads) = self.threads.get_or_init(threads) {
            threads.spawn(move || {
                this.catch_up(&mut state);
                _ = answer.send(work(&mut state));
            });
        } else {
            drop(answer);
        }
        answered.await.map_err(|_| Error::unavailable("internal error"))
    }

    fn catch_up(&self, state: &mut State) {
        match self.stale.take() {
            Some(keys) => keys.into_iter().for_each(|key| state.index.set(key.clone(), self.registry.item(&key))),
            None => {
                state.index = Index::default();
                self.registry.items().for_each(|item| state.index.set(item.key(), Some(item)));
            }
        }
        state.index.tidy();
        if let (ModelState::NotLoaded, Some(folder)) = (&state.model, self.folder.get()) {
            state.model = match CalibratedModel::load(folder) {
                Ok(model) => {
                    tracing::info!("the Decision Agent ranks by meaning and keywords");
                    ModelState::Loaded(model.into())
                }
                Err(error) => {
                    tracing::error!("{error:#}; ranking by keywords");
                    ModelState::Failed
                }
            };
        }
    }

    /// Frees the index and the model.
    pub async fn rest(&self) {
        *self.state.lock().await = State::default();
        self.stale.mark_all();
    }

    /// Gives some more documents their vectors: from the store, or else from the model. Returns whether any are left.
    pub async fn step(self: &Arc<Self>) -> Result<bool> {
        let _alone = self.stepping.lock().await;
        let BlobWork { sought, abandoned } = self.run_in_turn(take_blob_work).await?;
        if !abandoned.is_empty() {
            _ = self.store.delete_blobs(&abandoned).await;
        }
        if sought.is_empty() {
            let Computed { blobs, has_more } = self.run_in_turn(compute_some).await?;
            // Without the store they only have to be computed again by the next leader.
            _ = self.store.put_blobs(blobs).await;
            return Ok(has_more);
        }
        let keys: Vec<_> = sought.iter().map(|(key, _)| key.clone()).collect();
        let mut found: HashMap<_, _> = self.store.blobs(&keys).await.unwrap_or_default().into_iter().collect();
        self.run_in_turn(move |state| {
            let width = state.calibrated_model().map_or(0, |calibrated_model| calibrated_model.model.dimensions());
            state.index.seeking = 0;
            for (key, digest) in sought {
                match found.remove(&key).and_then(|bytes| Embeddings::read(bytes, width)) {
                    Some(embeddings) => state.index.learn(&digest, embeddings),
                    None => state.index.uncomputed.push_back(digest),
                }
            }
            true
        })
        .await
    }
}

fn take_blob_work(State { index, model }: &mut State) -> BlobWork {
    let ModelState::Loaded(calibrated_model) = model else { return BlobWork::default() };
    let [sought, abandoned] =
        [&mut index.unsought, &mut index.abandoned].map(|all| all.split_off(all.len().saturating_sub(SOUGHT_AT_ONCE)));
    index.seeking = sought.len();
    BlobWork {
        sought: sought.into_iter().map(|digest| (blob(calibrated_model, &digest), digest)).collect(),
        abandoned: abandoned.iter().map(|digest| blob(calibrated_model, digest)).collect(),
    }
}

fn compute_some(State { index, model }: &mut State) -> Computed {
    let ModelState::Loaded(calibrated_model) = model else { return Computed::default() };
    let (began, mut blobs) = (Instant::now(), Vec::new());
    // The newest first, so that one agent need not wait behind a crowd.
    while began.elapsed() < TURN
        && let Some(digest) = index.uncomputed.pop_back()
    {
        match index.lacking(&digest).map(|document| Embeddings::compute(calibrated_model, document)) {
            Some(Ok(embeddings)) => {
                blobs.push((blob(calibrated_model, &digest), embeddings.bytes.to_vec()));
                index.learn(&digest, embeddings);
            }
            Some(Err(error)) => tracing::warn!("cannot compute a vector: {error:#}"),
            None => {}
        }
    }
    let is_done = index.uncomputed.is_empty() && index.unsought.is_empty() && index.abandoned.is_empty();
    Computed { blobs, has_more: !is_done }
}
