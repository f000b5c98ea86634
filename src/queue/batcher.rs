//! Runs the jobs of one key in order, and together: whatever arrives during one batch forms the next.

use std::{
    collections::{VecDeque, hash_map::Entry},
    hash::Hash,
    panic::AssertUnwindSafe,
    sync::Arc,
};

use foldhash::HashMap;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{
    model::{Error, Result},
    telemetry::METRICS,
};

const BATCH_JOBS: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;
const QUEUED_JOBS: usize = 200_000;

pub trait Job: Send + 'static {
    /// Roughly how many bytes it adds to a batch.
    fn size(&self) -> usize {
        0
    }
}

type Queue<J, R> = VecDeque<(J, oneshot::Sender<Result<R>>)>;

/// A key has a worker only while it has jobs, so an idle key costs nothing.
pub struct Batcher<K, J, R>(Arc<Mutex<HashMap<K, Queue<J, R>>>>);

impl<K, J, R> Default for Batcher<K, J, R> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Hash + Eq + Clone + Send + 'static, J: Job, R: Send + 'static> Batcher<K, J, R> {
    /// Queues the job at once; it runs whether or not the answer is awaited. `run` gives one result for each job.
    pub fn submit<S, F>(
        &self,
        key: K,
        job: J,
        service: &Arc<S>,
        run: fn(Arc<S>, K, Vec<J>) -> F,
    ) -> impl Future<Output = Result<R>> + Send + use<K, J, R, S, F>
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<Vec<Result<R>>>> + Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        match self.0.lock().entry(key.clone()) {
            Entry::Occupied(queue) if queue.get().len() >= QUEUED_JOBS => drop(answer),
            Entry::Occupied(mut queue) => {
                METRICS.queued_jobs.inc();
                queue.get_mut().push_back((job, answer));
            }
            Entry::Vacant(slot) => {
                METRICS.queued_jobs.inc();
                slot.insert(VecDeque::from([(job, answer)]));
                let (batcher, service) = (Self(self.0.clone()), service.clone());
                tokio::spawn(async move {
                    while let Some((jobs, answers)) = batcher.next_batch(&key) {
                        // A panic must not leave the key without a worker for ever.
                        let outcome = AssertUnwindSafe(run(service.clone(), key.clone(), jobs)).catch_unwind().await;
                        match outcome.unwrap_or_else(|_| Err(Error::unavailable("internal error"))) {
                            Ok(results) => {
                                answers.into_iter().zip(results).for_each(|(to, result)| _ = to.send(result))
                            }
                            Err(error) => answers.into_iter().for_each(|to| _ = to.send(Err(error.clone()))),
                        }
                    }
                });
            }
        }
        async { answered.await.unwrap_or_else(|_| Err(Error::unavailable("the node is overloaded; try again"))) }
    }

    /// Whether a job with this key waits or runs.
    pub fn is_busy(&self, key: &K) -> bool {
        self.0.lock().contains_key(key)
    }

    #[expect(clippy::type_complexity)]
    fn next_batch(&self, key: &K) -> Option<(Vec<J>, Vec<oneshot::Sender<Result<R>>>)> {
        let mut queues = self.0.lock();
        let queue = queues.get_mut(key).filter(|queue| !queue.is_empty());
        let Some(queue) = queue else {
            queues.remove(key);
            return None;
        };
        let mut bytes = 0;
        let fitting = queue.iter().take(BATCH_JOBS).take_while(|(job, _)| {
            bytes += job.size();
            bytes <= BATCH_BYTES
        });
        let count = fitting.count().max(1);
        METRICS.queued_jobs.dec_by(count as i64);
        Some(queue.drain(..count).unzip())
    }
}
