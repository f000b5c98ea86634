//! The loops that a node runs beside its requests. Each has a name. A round that fails is logged and counted, and a loop
//! that dies fails `/healthz`, so that the node is replaced.

use std::{
    cell::Cell,
    fmt::Display,
    panic::AssertUnwindSafe,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use parking_lot::Mutex;

use crate::telemetry::METRICS;

/// A loop that keeps failing is logged this often.
const LOG_PERIOD: Duration = Duration::from_secs(30);

static DEAD: Mutex<Vec<&'static str>> = Mutex::new(Vec::new());

struct Running {
    name: &'static str,
    logged: Cell<Option<Instant>>,
}

tokio::task_local! {
    static RUNNING: Running;
}

/// Runs `work` until it returns, which a loop does only when the node no longer needs it.
pub fn spawn(name: &'static str, work: impl Future<Output = ()> + Send + 'static) -> tokio::task::JoinHandle<()> {
    METRICS.background_failures(name, 0);
    let work = RUNNING.scope(Running { name, logged: Cell::new(None) }, work);
    tokio::spawn(AssertUnwindSafe(work).catch_unwind().map(move |ended| {
        if ended.is_err() {
            tracing::error!("the background job `{name}` has died");
            METRICS.background_failures(name, 1);
            DEAD.lock().push(name);
        }
    }))
}

/// Notes how a round of the current loop went. Returns whether it worked.
pub fn report<T>(round: Result<T, impl Display>) -> bool {
    let Err(error) = round else { return true };
    _ = RUNNING.try_with(|Running { name, logged }| {
        METRICS.background_failures(name, 1);
        if logged.get().is_none_or(|logged| logged.elapsed() > LOG_PERIOD) {
            logged.set(Some(Instant::now()));
            tracing::warn!("the background job `{name}` failed, and will try again: {error}");
        }
    });
    false
}

/// The names of the loops that have died.
pub fn dead() -> Vec<&'static str> {
    DEAD.lock().clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failure_is_counted_and_only_a_panic_is_death() {
        spawn("fails", async { _ = [report(Err::<(), _>("no")), report(Ok::<_, &str>(()))] }).await.unwrap();
        spawn("panics", async { panic!("on purpose") }).await.unwrap();
        assert_eq!((METRICS.background_failures("fails", 0), dead()), (1, vec!["panics"]));
    }
}
