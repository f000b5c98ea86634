//! Lets a lower service tell the higher ones what happened, without importing them.

use parking_lot::RecursiveRwLock;

type Listener<E> = Box<dyn Fn(&E) + Send + Sync>;

/// Listeners are added at start-up and called in line, so they must not block.
pub struct Listeners<E>(RecursiveRwLock<Vec<Listener<E>>>);

impl<E> Default for Listeners<E> {
    fn default() -> Self {
        Self(RecursiveRwLock::default())
    }
}

impl<E> Listeners<E> {
    pub fn add(&self, listener: impl Fn(&E) + Send + Sync + 'static) {
        self.0.write().push(Box::new(listener));
    }

    pub fn tell(&self, event: &E) {
        self.0.read().iter().for_each(|listener| listener(event));
    }
}
