//! Times work that is done one piece at a time.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::timeout;

use crate::report::median;

/// The longest that one answer is waited for.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// The median in milliseconds of the tries that fit in `budget`, and of at least three, after one to warm up.
pub async fn median_time(budget: Duration, mut work: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
    timeout(PATIENCE, work()).await??;
    let (first, mut all) = (Instant::now(), Vec::new());
    while all.len() < 3 || first.elapsed() < budget {
        let began = Instant::now();
        timeout(PATIENCE, work()).await??;
        all.push(began.elapsed().as_secs_f64() * 1e3);
    }
    Ok(median(all))
}
