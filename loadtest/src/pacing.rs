//! Waits for a scheduled time more exactly than tokio's timers do.

use std::time::{Duration, Instant};

use tokio::time::sleep;

const TIMER_SLACK: Duration = Duration::from_millis(2);

/// It spins once the time is near, and lets other tasks run meanwhile.
pub async fn wait_until(due: Instant) {
    while let Some(left) = due.checked_duration_since(Instant::now()) {
        match left.checked_sub(TIMER_SLACK) {
            Some(long) => sleep(long).await,
            None => {
                // Another generator, a proxy or a server may be waiting for this core.
                std::thread::yield_now();
                tokio::task::yield_now().await;
            }
        }
    }
}
