//! A change on its way to the store, with whoever waits for it.

use std::sync::Arc;

use super::change::{Change, Effect};
use crate::{
    model::{Error, Result, task::TaskHeader},
    queue::Job,
};

pub struct Applied {
    pub task: Arc<TaskHeader>,
    pub effect: Effect,
}

type Callback = Box<dyn FnOnce(Result<Applied>) + Send + Sync>;

/// Is called once, even if its request is dropped. It must not block, or change a task.
pub struct Answer(Option<Callback>);

impl Answer {
    pub fn new(callback: impl FnOnce(Result<Applied>) + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(callback)))
    }

    pub fn send(mut self, outcome: Result<Applied>) {
        if let Some(callback) = self.0.take() {
            callback(outcome);
        }
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        if let Some(callback) = self.0.take() {
            callback(Err(overloaded()));
        }
    }
}

pub fn overloaded() -> Error {
    Error::unavailable("the node is overloaded; try again")
}

pub struct Request {
    pub change: Change,
    pub answer: Answer,
}

impl Job for Request {
    fn size(&self) -> usize {
        self.change.size()
    }
}
