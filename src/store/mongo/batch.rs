//! Unordered batches of `insert`, `update` or `delete`. The driver has a call for them only from MongoDB 8 on.

use bson::{Document, RawArrayBuf, RawDocumentBuf, raw::cstr, rawdoc};
use mongodb::{
    Collection,
    error::{IndexedWriteError, WriteConcernError},
};
use serde::Deserialize;

use super::Collections;
use crate::{
    model::{Code, Result},
    store::away,
};

/// DuplicateKey and ImmutableField, by which an item loses against what is stored.
const CONFLICTS: [i32; 2] = [11000, 66];
const DOCUMENT_BYTES: usize = 16 << 20;
/// A command holds little more than the largest document. An item that is larger than this goes alone.
const COMMAND_BYTES: usize = 12 << 20;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Written {
    /// How many documents it affected.
    pub n: usize,
    write_errors: Vec<IndexedWriteError>,
    write_concern_error: Option<WriteConcernError>,
}

impl Collections {
    /// Only a conflict is no failure.
    pub(super) async fn write(
        &self,
        verb: &str,
        on: &Collection<Document>,
        items: Vec<RawDocumentBuf>,
    ) -> mongodb::error::Result<Written> {
        let written = self.write_in_commands(verb, on, items).await?;
        match written.write_errors.iter().find(|error| !CONFLICTS.contains(&error.code)) {
            Some(failure) => Err(std::io::Error::other(failure.message.clone()).into()),
            None => Ok(written),
        }
    }

    /// For each item, says whether it was written with no conflict.
    pub(super) async fn write_each(
        &self,
        verb: &str,
        on: &Collection<Document>,
        items: Vec<RawDocumentBuf>,
    ) -> mongodb::error::Result<Vec<bool>> {
        let mut outcomes = vec![true; items.len()];
        self.write(verb, on, items).await?.write_errors.iter().for_each(|error| outcomes[error.index] = false);
        Ok(outcomes)
    }

    /// The same, but an item that the server refuses fails alone.
    pub(super) async fn write_apart(
        &self,
        verb: &str,
        on: &Collection<Document>,
        items: Vec<RawDocumentBuf>,
    ) -> mongodb::error::Result<Vec<Result<bool>>> {
        let mut outcomes = vec![Err(Code::TooLarge.because("it is too large for the store")); items.len()];
        let fitting = items.into_iter().enumerate().filter(|(_, item)| item.as_bytes().len() <= DOCUMENT_BYTES);
        let (places, items): (Vec<_>, _) = fitting.unzip();
        places.iter().for_each(|place| outcomes[*place] = Ok(true));
        for error in self.write_in_commands(verb, on, items).await?.write_errors {
            outcomes[places[error.index]] = if CONFLICTS.contains(&error.code) {
                Ok(false)
            } else {
                tracing::warn!("MongoDB refused a write to {} with error {}", on.name(), error.code);
                Err(away())
            };
        }
        Ok(outcomes)
    }

    async fn write_in_commands(
        &self,
        verb: &str,
        on: &Collection<Document>,
        items: Vec<RawDocumentBuf>,
    ) -> mongodb::error::Result<Written> {
        let (mut all, mut done, mut items) = (Written::default(), 0, items.into_iter().peekable());
        while let Some(first) = items.next() {
            let (mut bytes, mut count, mut batch) = (first.as_bytes().len(), 1, RawArrayBuf::from_iter([first]));
            while let Some(item) = items.next_if(|item| bytes + item.as_bytes().len() <= COMMAND_BYTES) {
                (bytes, count) = (bytes + item.as_bytes().len(), count + 1);
                batch.push(item);
            }
            let written = self.write_in_one_command(verb, on, batch).await?;
            all.n += written.n;
            for mut error in written.write_errors {
                error.index += done;
                all.write_errors.push(error);
            }
            done += count;
        }
        Ok(all)
    }

    async fn write_in_one_command(
        &self,
        verb: &str,
        on: &Collection<Document>,
        items: RawArrayBuf,
    ) -> mongodb::error::Result<Written> {
        let mut command = match verb {
            "insert" => rawdoc! {"insert": on.name(), "documents": items},
            "update" => rawdoc! {"update": on.name(), "updates": items},
            _ => rawdoc! {"delete": on.name(), "deletes": items},
        };
        command.append(cstr!("ordered"), false);
        command.append(cstr!("writeConcern"), self.concern.clone());
        let written: Written = bson::deserialize_from_document(self.database.run_raw_command(command).await?)?;
        match &written.write_concern_error {
            Some(failure) => Err(std::io::Error::other(failure.message.clone()).into()),
            None => Ok(written),
        }
    }
}
