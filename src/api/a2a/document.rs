//! An answer in JSON. A large task is not in it, but stands there as a mark, and is read as the answer is sent.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use serde::Serialize;
use serde_json::json;

use crate::{
    budget::{ANSWER_COPIES, Charge, Pool, SMALL_BYTES, Share},
    model::{
        Result,
        a2a::{Artifact, Dialect, Operation, new_id},
        json::{self, Json},
        task::TaskHeader,
    },
    tasks::{Include, Piece, Snapshot, Tasks},
};

/// Reads tasks for one caller.
#[derive(Clone)]
pub struct TaskWriter {
    pub tasks: Arc<Tasks>,
    pub share: Arc<Share>,
    pub dialect: Dialect,
}

pub struct LargeTask {
    /// The key of the object that stands for it.
    mark: String,
    writer: TaskWriter,
    task: Arc<TaskHeader>,
    until: u64,
    include: Include,
}

pub struct Document {
    pub json: Json,
    /// In the order of their marks.
    pub large: Vec<LargeTask>,
}

impl TaskWriter {
    /// The task as it was after event number `until`.
    pub async fn write(&self, task: Arc<TaskHeader>, until: u64, include: Include) -> Result<Document> {
        if task.log.bytes <= SMALL_BYTES {
            return Ok(Document::of(&self.tasks.open_snapshot(&task, until, include).await?.whole().await?));
        }
        let mark = new_id();
        let json = Json::of(&json!({&mark: 0}));
        Ok(Document { json, large: vec![LargeTask { mark, writer: self.clone(), task, until, include }] })
    }
}

impl Document {
    pub fn of(value: &impl Serialize) -> Self {
        Self { json: Json::of(value), large: Vec::new() }
    }

    pub fn map(self, change: impl FnOnce(Json) -> Json) -> Self {
        Self { json: change(self.json), ..self }
    }

    /// A task, as one event of a stream.
    pub fn into_event(self) -> Self {
        #[derive(Serialize)]
        struct TaskEvent {
            task: Json,
        }
        self.map(|task| Json::of(&TaskEvent { task }))
    }

    /// All of it at once, for a binding that cannot send it in pieces. Keep the charge for as long as the text.
    pub async fn whole(self) -> Result<(String, Option<Charge>)> {
        let mut charge = self.large.first().map(|first| first.writer.share.charge(Pool::Unread, 0));
        if let Some(charge) = &mut charge {
            let bytes = |large: &LargeTask| if large.include.artifacts { large.task.log.bytes } else { 0 };
            charge.grow_when_free(ANSWER_COPIES * self.large.iter().map(bytes).sum::<usize>()).await;
        }
        let pieces = pieces(self.json.get().to_owned(), self.large, false);
        let text = pieces.try_fold(String::new(), async |text, piece| Ok(text + &piece)).await?;
        Ok((text, charge))
    }
}

/// `text` has a document's JSON, perhaps with more around it.
pub fn body(text: String, large: Vec<LargeTask>) -> BoxStream<'static, Result<Bytes>> {
    pieces(text, large, true).map_ok(Bytes::from).boxed()
}

/// With `waits`, each piece waits for room in the caller's share.
fn pieces(mut text: String, large: Vec<LargeTask>, waits: bool) -> BoxStream<'static, Result<String>> {
    let mut all = Vec::new();
    for task in large {
        // A dialect may have added a field beside the mark, but no object.
        let mark = text.find(&task.mark).unwrap_or_default();
        let rest = text.split_off(text[mark..].find('}').map_or(mark, |end| mark + end + 1));
        text.truncate(text[..mark].rfind('{').unwrap_or_default());
        all.extend([stream::iter([Ok(std::mem::replace(&mut text, rest))]).boxed(), task.pieces(waits)]);
    }
    stream::iter(all).flatten().chain(stream::iter([Ok(text)])).boxed()
}

/// How far a task's JSON has come.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    InParts,
    AfterArtifact,
    InHistory,
    End,
}

struct TaskJson {
    snapshot: Snapshot,
    dialect: Dialect,
    place: Place,
    /// For the outline, and for the piece that is being sent.
    charges: Option<[Charge; 2]>,
}

impl LargeTask {
    fn pieces(self, waits: bool) -> BoxStream<'static, Result<String>> {
        let open = async move {
            let Self { writer: TaskWriter { tasks, share, dialect }, task, until, include, .. } = self;
            let mut charges = waits.then(|| [(); 2].map(|()| share.charge(Pool::Unread, 0)));
            if let Some([outline, _]) = &mut charges {
                outline.grow_when_free(task.log.bytes - task.log.segment_bytes).await;
            }
            let snapshot = tasks.open_snapshot(&task, until, include).await?;
            let mut head = dialect.write_answer(Operation::Get, Json::of(snapshot.bare())).get().to_owned();
            head.pop();
            let json = TaskJson { snapshot, dialect, place: Place::Start, charges };
            let rest = stream::try_unfold(json, async |mut json| Ok(json.next().await?.map(|text| (text, json))));
            Result::Ok(stream::iter([Ok(head)]).chain(rest))
        };
        stream::once(open).try_flatten().try_filter(|text| std::future::ready(!text.is_empty())).boxed()
    }
}

impl TaskJson {
    async fn next(&mut self) -> Result<Option<String>> {
        if self.place == Place::End {
            return Ok(None);
        }
        if let Some([outline, piece]) = &mut self.charges {
            piece.resize(0);
            // One whose outline is large has waited for that, and must not now wait for itself.
            let bytes = ANSWER_COPIES * self.snapshot.next_bytes();
            if outline.bytes() > SMALL_BYTES { piece.resize(bytes) } else { piece.grow_when_free(bytes).await }
        }
        let piece = self.snapshot.next().await?;
        let text = self.write(piece);
        self.charges.iter_mut().for_each(|[_, piece]| piece.resize(text.len()));
        Ok(Some(text))
    }

    fn write(&mut self, piece: Option<Piece>) -> String {
        let (mut text, dialect) = (String::new(), self.dialect);
        match piece {
            Some(Piece::Parts(parts)) => {
                for part in parts {
                    text.push_str(self.enter(Place::InParts));
                    text.push_str(dialect.write_part(Json::of(&part)).get());
                }
            }
            Some(Piece::ArtifactEnd(artifact)) => {
                if self.place != Place::InParts {
                    text.push_str(self.enter(Place::InParts));
                }
                self.place = Place::AfterArtifact;
                let rest = json::encode(&Artifact { parts: Vec::new(), ..artifact }).replacen(r#","parts":[]"#, "", 1);
                text.extend(["],", &rest[1..]]);
            }
            Some(Piece::Message(message)) => {
                text.extend([self.enter(Place::InHistory), dialect.write_message(Json::of(&message)).get()]);
            }
            None => text.push_str(self.enter(Place::End)),
        }
        text
    }

    /// What comes before the next item of a place.
    fn enter(&mut self, place: Place) -> &'static str {
        match (std::mem::replace(&mut self.place, place), place) {
            (Place::Start, Place::InParts) => r#","artifacts":[{"parts":["#,
            (Place::AfterArtifact, Place::InParts) => r#",{"parts":["#,
            (Place::Start, Place::InHistory) => r#","history":["#,
            (Place::AfterArtifact, Place::InHistory) => r#"],"history":["#,
            (Place::Start, Place::End) => "}",
            (_, Place::End) => "]}",
            _ => ",",
        }
    }
}
