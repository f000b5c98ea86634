//! One task's events and its result, as frames for one sink.

use std::{sync::Arc, time::Duration};

use tokio::sync::Mutex;

use super::{
    change::Change,
    follow::Follower,
    log::Log,
    snapshot::{Include, Outcome, Snapshot},
};
use crate::{
    budget::{ANSWER_COPIES, Pool, SMALL_BYTES},
    directory::Presence,
    files::TaskUse,
    model::{
        Code, NodeId, Result,
        a2a::text_of,
        frame::{About, Frame, TaskEvent, TaskResult},
        task::{Event, EventKind, TaskHeader},
    },
    queue::coalesce,
    sink::Sink,
    telemetry::TraceSpan,
};

const RETRY: Duration = Duration::from_millis(500);

/// Where a task's events go.
#[derive(Clone)]
pub struct Watcher {
    pub sink: Arc<dyn Sink>,
    /// The agent that sent the task, if the frames are for it.
    pub requester: Option<Arc<Presence>>,
}

#[derive(Clone, Copy)]
pub(super) enum Stop {
    /// There is nothing more to send for now.
    Idle,
    /// There never will be.
    Done,
    Closed,
}

pub(super) struct Updates {
    pub log: Arc<Log>,
    pub me: NodeId,
    pub follower: Follower,
    pub to: Watcher,
    /// The sink's turn to be sent something large.
    pub turn: Arc<Mutex<()>>,
}

impl Updates {
    pub async fn send(&mut self) -> Stop {
        loop {
            match self.step().await {
                Ok(Some(stop)) => return stop,
                Ok(None) => {}
                Err(error) if error.code == Code::Unavailable => tokio::time::sleep(RETRY).await,
                Err(_) => return Stop::Done,
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Stop>> {
        self.follower.release();
        let is_little = self.follower.ready().await;
        let task = self.follower.task();
        if self
            .to
            .requester
            .as_ref()
            .zip(task.requester.as_ref())
            .is_some_and(|(ours, now)| ours.address != now.address)
        {
            return Ok(Some(Stop::Done));
        } else if self.follower.is_idle() {
            return Ok(Some(Stop::Idle));
        }
        let has_ended = task.state.is_terminal() && self.follower.position() >= task.log.events;
        let is_little = if has_ended { task.log.bytes <= SMALL_BYTES } else { is_little };
        let turn = if is_little { None } else { Some(self.turn.clone().lock_owned().await) };
        if !self.to.sink.wait_for_credit().await {
            return Ok(Some(Stop::Closed));
        }
        if has_ended {
            Box::pin(self.send_result(&task)).await?;
            drop(turn);
            return Ok(Some(self.confirm_result(&task).await));
        }
        let mut sent = self.follower.position();
        let events = self.follower.next().await?;
        if self.to.sink.max_frame_bytes().is_none() {
            let frames = events.into_iter().map(|event| Frame::TaskUpdate(update(self.about(&task), event)));
            coalesce(|| frames.for_each(|frame| self.to.sink.send(frame)));
            return Ok(None);
        }
        for event in events {
            let (number, frame) = (event.number, Frame::TaskUpdate(update(self.about(&task), event)));
            // The event is read again if its files cannot be stored.
            self.deliver(&task, frame).await.inspect_err(|_| self.follower.rewind(sent))?;
            sent = number;
        }
        Ok(None)
    }

    fn about(&self, task: &TaskHeader) -> About {
        About {
            target: task.agent.id.clone(),
            to: self.to.requester.as_ref().map(|requester| requester.id().clone()),
            task_id: task.id.clone(),
            context_id: task.context_id.clone(),
        }
    }

    async fn deliver(&self, task: &TaskHeader, mut frame: Frame) -> Result<()> {
        if let max_bytes @ Some(_) = self.to.sink.max_frame_bytes() {
            frame = Box::pin(self.log.files.fit(&TaskUse::of(task), frame, max_bytes)).await?;
        }
        self.to.sink.send(frame);
        Ok(())
    }

    async fn send_result(&self, task: &TaskHeader) -> Result<()> {
        let mut charge = self.to.sink.share().charge(Pool::Unread, 0);
        charge.grow_when_free(ANSWER_COPIES * task.log.bytes).await;
        let whole = Snapshot::open(&self.log.events, task, task.log.events, Include::NO_HISTORY).await?.whole().await?;
        let (Outcome { result, error, artifacts }, about) = (Outcome::of(whole), self.about(task));
        let crossed = task.held_at().is_some_and(|holder| holder.node != self.me);
        let name = about.to.as_ref().map_or("result", |id| id.as_str());
        let span = TraceSpan::deliver(name, crossed, task.traceparent.as_deref()).with("a2a.task.id", &task.id);
        let (state, traceparent) = (task.state, span.traceparent().map(str::to_owned));
        let end = TaskResult { about, state, result, error, artifacts, traceparent, result_url: None, frame_url: None };
        self.deliver(task, Frame::TaskFinish(end)).await
    }

    async fn confirm_result(&self, task: &TaskHeader) -> Stop {
        if self.to.requester.is_some() && task.owed_to().is_some() {
            if !self.to.sink.confirm_read().await {
                return Stop::Closed;
            }
            // If this is lost, the result comes once more, which is the lesser harm.
            _ = self.log.apply(&task.id, Change::Informed).await;
        }
        Stop::Done
    }
}

fn update(about: About, event: Event) -> TaskEvent {
    let message = event.status().and_then(|status| status.message.clone());
    let update = TaskEvent {
        about,
        event: event.number,
        attempt: event.attempt,
        state: event.status().map(|status| status.state),
        text: message.as_ref().map(|message| text_of(&message.parts)),
        message,
        artifact: None,
        append: None,
        last_chunk: None,
        metadata: event.metadata,
        discarded_artifacts: None,
        frame_url: None,
    };
    match event.kind {
        EventKind::Artifact { artifact, append, last_chunk } => {
            TaskEvent { artifact: Some(artifact), append: Some(append), last_chunk: Some(last_chunk), ..update }
        }
        EventKind::Restarted { discarded, .. } => TaskEvent { discarded_artifacts: Some(discarded), ..update },
        _ => update,
    }
}
