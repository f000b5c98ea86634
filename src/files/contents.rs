//! Files' pieces, wherever their records say that they are.

use std::sync::Arc;

use bytes::Bytes;

use super::{Bucket, unknown_file};
use crate::{
    model::{
        Error, Result,
        file::{FileRecord, Location},
    },
    store::Store,
};

pub(super) struct Contents {
    store: Arc<dyn Store>,
    bucket: Option<Bucket>,
}

impl Contents {
    pub fn new(store: Arc<dyn Store>, bucket: Option<Bucket>) -> Self {
        Self { store, bucket }
    }

    /// Where new files go.
    pub fn location(&self) -> Location {
        if self.bucket.is_some() { Location::Bucket } else { Location::Store }
    }

    fn bucket(&self) -> Result<&Bucket> {
        let missing = || Error::unavailable("the file is in a bucket, and this node has no A2A_FILES_URL");
        self.bucket.as_ref().ok_or_else(missing)
    }

    pub async fn put(&self, file: &FileRecord, number: u32, bytes: Vec<u8>) -> Result<()> {
        match file.location {
            Location::Store => self.store.put_piece(&file.id, number, bytes).await,
            Location::Bucket => self.bucket()?.put_piece(&file.id, number, bytes).await,
        }
    }

    pub async fn get(&self, file: &FileRecord, number: u32) -> Result<Bytes> {
        let piece = match file.location {
            Location::Store => self.store.piece(&file.id, number).await?.map(Bytes::from),
            Location::Bucket => self.bucket()?.piece(&file.id, number).await?,
        };
        piece.ok_or_else(unknown_file)
    }

    pub async fn delete(&self, file: &FileRecord) -> Result<()> {
        match file.location {
            Location::Store => while self.store.delete_some_pieces(&file.id).await? {},
            Location::Bucket => self.bucket()?.delete_pieces(&file.id).await?,
        }
        Ok(())
    }
}
