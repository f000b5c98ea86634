//! Makes a task's frame small enough for a client that has stated its limit, by moving content into files.

use std::{cmp::Reverse, io, time::Duration};

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Files, TaskUse, link};
use crate::model::{
    Error, Result, Timestamp,
    a2a::{Message, Part, Task, text_of},
    ack::Watching,
    excerpt,
    file::{FileChange, FileRecord, FileState, UNNAMED},
    frame::{Frame, TaskEvent, TaskResult, TaskStart},
    json::{self, Json},
    limits,
    text::from_base64,
};

/// A frame that would need more files than this goes into one, whole.
const MOST_FILES: usize = 32;
/// What a `url` part or `resultUrl` takes at most, besides the URL and what the part had already.
const FIELD_BYTES: usize = 64;
/// What an `ack` has besides its own fields, at most.
const ACK_BYTES: usize = limits::COMMAND_ID_BYTES + 128;
/// After this long, a file that is still being written counts as broken.
const WRITE_TIMEOUT: Duration = Duration::from_mins(10);

/// What can be moved out of a frame.
enum Movable<'a> {
    Part(&'a mut Part),
    /// One whose text the frame also has in `task` or `text`.
    RepeatedPart(&'a mut Part),
    Result {
        result: &'a mut Option<Json>,
        url: &'a mut Option<String>,
    },
}

/// What a part holds, as a file.
struct Content {
    name: String,
    media_type: &'static str,
    bytes: Vec<u8>,
}

impl Files {
    /// Returns a frame of at most `max_bytes` in JSON, if it is a task's start, update or finish. What does not fit
    /// goes into files that last as long as the task, and count against no quota.
    pub async fn fit(&self, task: &TaskUse, mut frame: Frame, max_bytes: Option<usize>) -> Result<Frame> {
        let is_for_task = matches!(frame, Frame::TaskStart(_) | Frame::TaskUpdate(_) | Frame::TaskFinish(_));
        let Some(max_bytes) = max_bytes.filter(|_| is_for_task) else { return Ok(frame) };
        let excess @ 1.. = encoded_size(&frame).saturating_sub(max_bytes) else { return Ok(frame) };
        self.move_out(task, movables(&mut frame), excess).await?;
        repeat_text(&mut frame);
        if encoded_size(&frame) <= max_bytes {
            return Ok(frame);
        }
        let whole = json::encode(&frame);
        let url = self.store_for_task(task, "frame.json", whole.as_bytes()).await?;
        Ok(outline(frame, url))
    }

    /// The same for the `ack` of a watch.
    pub async fn fit_snapshot(&self, task: &TaskUse, mut ack: Watching, max_bytes: Option<usize>) -> Result<Watching> {
        let Some(max_bytes) = max_bytes.map(|bytes| bytes - ACK_BYTES) else { return Ok(ack) };
        let excess @ 1.. = encoded_size(&ack).saturating_sub(max_bytes) else { return Ok(ack) };
        let Task { status, history, artifacts, .. } = &mut ack.task;
        let said = status.message.iter_mut().chain(history).flat_map(|message| &mut message.parts);
        let parts = said.chain(artifacts.iter_mut().flat_map(|artifact| &mut artifact.parts));
        let movables = parts.map(Movable::Part).collect();
        self.move_out(task, movables, excess).await?;
        if encoded_size(&ack) > max_bytes {
            ack.task_url = Some(self.store_for_task(task, "task.json", json::encode(&ack.task).as_bytes()).await?);
            (ack.task.status.message, ack.task.history, ack.task.artifacts) = Default::default();
        }
        Ok(ack)
    }

    /// Puts URLs in the place of the largest contents, if a few of those save `excess` bytes.
    async fn move_out(&self, task: &TaskUse, movables: Vec<Movable<'_>>, excess: usize) -> Result<()> {
        let url_bytes = self.settings.url.len() + link::LINK_BYTES + FIELD_BYTES;
        for movable in choose(movables, excess, url_bytes) {
            let Some(content) = movable.content() else { continue };
            let url = self.store_for_task(task, &content.name, &content.bytes).await?;
            movable.replace(url, content.media_type);
        }
        Ok(())
    }

    /// Returns the file's URL. Its id comes from the task and the content, so the same is stored only once, and nodes
    /// that store it at the same time write the same pieces.
    async fn store_for_task(&self, task: &TaskUse, name: &str, bytes: &[u8]) -> Result<String> {
        let sha256 = hex::encode(Sha256::digest(bytes));
        let id = link::file_id(&Sha256::digest(format!("{}\n{sha256}\n{name}", task.id)));
        let mut file = self.record(&id).await?;
        if file.is_none() {
            let new = self.new_record(id.clone(), &task.caller, name, Timestamp::now() + WRITE_TIMEOUT);
            self.store.add_file(&new).await?;
            file = self.record(&id).await?;
        }
        if let Some(unfinished) = file.take_if(|file| file.state == FileState::Uploading) {
            self.write_whole(task, &unfinished, bytes, sha256).await?;
            file = self.record(&id).await?;
        }
        match file {
            Some(file) if file.state == FileState::Ready => Ok(self.url(&file)),
            _ => Err(Error::unavailable("a file of the task was deleted while it was being stored; try again")),
        }
    }

    async fn write_whole(&self, task: &TaskUse, file: &FileRecord, bytes: &[u8], sha256: String) -> Result<()> {
        self.store.put_file_use(&self.task_use(file, task)).await?;
        for (number, piece) in bytes.chunks(file.location.piece_bytes()).enumerate() {
            self.contents.put(file, number as u32, piece.to_vec()).await?;
        }
        let ready = FileChange {
            state: Some(FileState::Ready),
            size: Some(bytes.len() as u64),
            sha256: Some(sha256),
            ..FileChange::due(self.next_check())
        };
        self.store.change_file(&file.id, FileState::Uploading, None, ready).await.map(drop)
    }
}

impl Movable<'_> {
    /// What its content takes in the frame.
    fn size(&self) -> usize {
        let content = |part: &Part| encoded_size(&part.text).max(encoded_size(&part.raw)).max(encoded_size(&part.data));
        match self {
            Self::Part(part) => content(part),
            Self::RepeatedPart(part) => content(part) * if part.text.is_some() { 2 } else { 1 },
            Self::Result { result, .. } => encoded_size(result),
        }
    }

    fn content(&self) -> Option<Content> {
        match self {
            Self::Part(part) | Self::RepeatedPart(part) => Content::of(part),
            Self::Result { result, .. } => Content::of(&Part::value(Option::clone(result)?)),
        }
    }

    fn replace(self, file_url: String, media_type: &str) {
        match self {
            Self::Part(part) | Self::RepeatedPart(part) => {
                (part.text, part.raw, part.data, part.url) = (None, None, None, Some(file_url));
                part.media_type.get_or_insert_with(|| media_type.to_owned());
            }
            Self::Result { result, url } => (*result, *url) = (None, Some(file_url)),
        }
    }
}

impl Content {
    fn of(part: &Part) -> Option<Self> {
        let (name, media_type, bytes) = match (&part.text, &part.data, &part.raw) {
            (Some(text), _, _) => ("text.txt", "text/plain", text.as_bytes().to_vec()),
            (_, Some(data), _) => ("data.json", "application/json", data.get().as_bytes().to_vec()),
            (_, _, raw) => (UNNAMED, "application/octet-stream", from_base64(raw.as_deref()?).ok()?),
        };
        Some(Self { name: part.filename.as_deref().unwrap_or(name).to_owned(), media_type, bytes })
    }
}

fn movables(frame: &mut Frame) -> Vec<Movable<'_>> {
    let mut all = Vec::new();
    match frame {
        Frame::TaskStart(TaskStart { message, history, .. }) => {
            all.extend(message.parts.iter_mut().map(Movable::RepeatedPart));
            all.extend(history.iter_mut().flatten().flat_map(|earlier| &mut earlier.parts).map(Movable::Part));
        }
        Frame::TaskUpdate(TaskEvent { message, artifact, .. }) => {
            all.extend(message.iter_mut().flat_map(|message| &mut message.parts).map(Movable::RepeatedPart));
            all.extend(artifact.iter_mut().flat_map(|artifact| &mut artifact.parts).map(Movable::Part));
        }
        Frame::TaskFinish(TaskResult { result, result_url, artifacts, .. }) => {
            all.extend(artifacts.iter_mut().flatten().flat_map(|artifact| &mut artifact.parts).map(Movable::Part));
            all.push(Movable::Result { result, url: result_url });
        }
        _ => {}
    }
    all
}

/// The largest, as many as save `excess` bytes. None, if that would take too many.
fn choose(all: Vec<Movable<'_>>, mut excess: usize, url_bytes: usize) -> Vec<Movable<'_>> {
    let mut savings: Vec<_> = all.into_iter().map(|it| (it.size().saturating_sub(url_bytes), it)).collect();
    savings.sort_by_key(|(saving, _)| Reverse(*saving));
    let mut chosen = Vec::new();
    for (saving, movable) in savings.into_iter().take(MOST_FILES) {
        chosen.push(movable);
        excess = excess.saturating_sub(saving);
        if excess == 0 {
            return chosen;
        }
    }
    Vec::new()
}

/// Sets the field that repeats the text of the frame's message to what is left of that.
fn repeat_text(frame: &mut Frame) {
    match frame {
        Frame::TaskStart(start) => start.task = text_of(&start.message.parts),
        Frame::TaskUpdate(TaskEvent { message: Some(message), text, .. }) => *text = Some(text_of(&message.parts)),
        _ => {}
    }
}

/// Only the frame's ids and state, and the URL of all of it.
fn outline(frame: Frame, url: String) -> Frame {
    let frame_url = Some(url);
    match frame {
        Frame::TaskStart(start) => {
            let message_id = excerpt(&start.message.message_id, limits::NAME_CHARS).to_owned();
            Frame::TaskStart(TaskStart {
                task: String::new(),
                message: Message { message_id, role: start.message.role, ..Message::default() },
                history: None,
                metadata: None,
                accepted_output_modes: None,
                extensions: None,
                checkpoint: None,
                suggestions: None,
                frame_url,
                ..start
            })
        }
        Frame::TaskUpdate(event) => Frame::TaskUpdate(TaskEvent {
            text: None,
            message: None,
            artifact: None,
            metadata: None,
            discarded_artifacts: None,
            frame_url,
            ..event
        }),
        Frame::TaskFinish(end) => {
            Frame::TaskFinish(TaskResult { result: None, error: None, artifacts: None, frame_url, ..end })
        }
        other => other,
    }
}

fn encoded_size(value: &impl Serialize) -> usize {
    struct Counter(usize);

    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).expect("our types serialise");
    counter.0
}
