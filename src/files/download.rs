//! Reads a range of a file as a stream, a piece at a time.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::mpsc;

use super::Files;
use crate::{
    budget::SMALL_BYTES,
    model::{Error, Result, UserId, file::FileRecord},
};

impl Files {
    /// `range` is within the file. The memory counts against `reader`, or with no token against the file's owner.
    pub async fn download(
        self: &Arc<Self>,
        reader: Option<&UserId>,
        file: FileRecord,
        range: Range<u64>,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        if range.is_empty() {
            return Ok(stream::empty().boxed());
        }
        let memory = self.wait_for_memory(reader.unwrap_or(&file.owner), file.location, Some(file.size)).await?;
        // A failure here can still be answered as an error.
        let first = self.read_from(&file, range.start).await?;
        let (this, length, (sender, receiver)) = (self.clone(), range.end - range.start, mpsc::channel(1));
        // A task of its own can give the memory back when the reader stops, since the stream is then not polled.
        tokio::spawn(async move {
            this.send_range(&file, range, first, sender).await;
            drop(memory);
        });
        Ok(stream::try_unfold((receiver, length), next_slice).boxed())
    }

    /// From `offset` to the end of its piece.
    async fn read_from(&self, file: &FileRecord, offset: u64) -> Result<Bytes> {
        let piece_bytes = file.location.piece_bytes() as u64;
        let (number, skipped) = (offset / piece_bytes, offset % piece_bytes);
        let piece = self.contents.get(file, number as u32).await?;
        if piece.len() as u64 != piece_bytes.min(file.size - number * piece_bytes) {
            tracing::error!("piece {number} of the file {} has the wrong size", file.id);
            return Err(Error::unavailable("the file's stored content is damaged"));
        }
        Ok(piece.slice(skipped as usize..))
    }

    /// Stops early if a piece cannot be read, or if the reader goes or stalls.
    async fn send_range(&self, file: &FileRecord, mut range: Range<u64>, mut piece: Bytes, to: mpsc::Sender<Bytes>) {
        loop {
            piece.truncate((range.end - range.start) as usize);
            range.start += piece.len() as u64;
            // Each is a copy, so that what a stalled connection keeps does not keep the whole piece.
            for slice in piece.chunks(SMALL_BYTES) {
                if to.send_timeout(Bytes::copy_from_slice(slice), self.settings.timeout).await.is_err() {
                    return;
                }
            }
            if range.is_empty() {
                return;
            }
            drop(piece);
            let Ok(next) = self.read_from(file, range.start).await else { return };
            piece = next;
        }
    }
}

/// Where the slices come from, and how many bytes are left.
type Remainder = (mpsc::Receiver<Bytes>, u64);

async fn next_slice((mut receiver, left): Remainder) -> Result<Option<(Bytes, Remainder)>> {
    if left == 0 {
        return Ok(None);
    }
    let slice = receiver.recv().await.ok_or_else(|| Error::unavailable("the download was cut off"))?;
    let left = left - slice.len() as u64;
    Ok(Some((slice, (receiver, left))))
}
