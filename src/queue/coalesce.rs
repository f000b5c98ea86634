//! Puts off flushes to the end of a piece of work, so that all that it queued for one place leaves in one call.

use std::{cell::RefCell, mem, sync::Arc};

pub trait Flush: Send + Sync {
    fn flush(&self);
}

#[derive(Default)]
struct Scope {
    is_open: bool,
    due: Vec<Arc<dyn Flush>>,
}

thread_local! {
    static SCOPE: RefCell<Scope> = RefCell::default();
}

/// Ends the outermost scope, even if its work panics.
struct Closer;

impl Drop for Closer {
    fn drop(&mut self) {
        SCOPE.with_borrow_mut(|scope| scope.is_open = false);
    }
}

/// Runs `work`, and then what it deferred, on this thread. After a panic, the thread's next scope flushes what is left.
#[inline]
pub fn coalesce<T>(work: impl FnOnce() -> T) -> T {
    let is_nested = SCOPE.with_borrow_mut(|scope| mem::replace(&mut scope.is_open, true));
    let closer = (!is_nested).then(|| Closer);
    let result = work();
    if closer.is_some() {
        flush_all();
    }
    result
}

fn flush_all() {
    /// Puts back what a panic has left unflushed.
    struct Round(std::vec::IntoIter<Arc<dyn Flush>>);

    impl Drop for Round {
        fn drop(&mut self) {
            SCOPE.with_borrow_mut(|scope| scope.due.extend(&mut self.0));
        }
    }

    // A flush may defer more.
    while let Some(due) = SCOPE.with_borrow_mut(|scope| (!scope.due.is_empty()).then(|| mem::take(&mut scope.due))) {
        Round(due.into_iter()).0.by_ref().for_each(|place| place.flush());
    }
}

/// Flushes `place` when this thread's scope ends. Returns false, and does nothing, outside one.
pub fn defer(place: Arc<dyn Flush>) -> bool {
    SCOPE.with_borrow_mut(|scope| {
        scope.due.extend(scope.is_open.then_some(place));
        scope.is_open
    })
}

#[cfg(test)]
mod tests {
    use std::{
        panic::{AssertUnwindSafe, catch_unwind},
        sync::atomic::{AtomicUsize, Ordering::Relaxed},
    };

    use super::*;

    impl Flush for AtomicUsize {
        fn flush(&self) {
            assert_ne!(self.fetch_add(1, Relaxed), 100, "on purpose");
        }
    }

    #[test]
    fn a_thread_goes_on_flushing_after_a_panic() {
        let (sound, panics) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(100)));
        let in_work = || coalesce(|| assert!(!defer(sound.clone()), "on purpose"));
        let in_flush = || coalesce(|| defer(panics.clone()) && defer(sound.clone()));
        assert!(catch_unwind(AssertUnwindSafe(in_work)).is_err() && catch_unwind(AssertUnwindSafe(in_flush)).is_err());
        assert!(!defer(sound.clone()));
        coalesce(|| defer(sound.clone()));
        assert_eq!(sound.load(Relaxed), 3);
    }
}
