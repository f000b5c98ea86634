//! Turns the files of `send --file` into parts: a small one goes inline, and a large one is uploaded.

use std::{io::Cursor, path::Path};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::TryStreamExt;
use reqwest::{Body, Method, header::CONTENT_LENGTH};
use tokio::{
    fs::File,
    io::{AsyncRead, AsyncReadExt},
};
use tokio_util::io::ReaderStream;

use super::{
    progress::progress_bar,
    remote::{Router, fetch},
};
use crate::{files, model::a2a::Part};

/// A larger file is uploaded.
const INLINE_BYTES: usize = 1 << 20;
/// So is any that would take those inline past this, which leaves room in a frame for base64 and the text.
const ALL_INLINE_BYTES: usize = 4 << 20;
const READ_BYTES: usize = 256 << 10;

pub async fn attach_all(router: &Router, paths: &[impl AsRef<Path>]) -> anyhow::Result<Vec<Part>> {
    let (mut parts, mut room) = (Vec::new(), ALL_INLINE_BYTES);
    for path in paths {
        let path = path.as_ref();
        let part = attach(router, path, &mut room).await;
        parts.push(part.with_context(|| format!("cannot attach {}", path.display()))?);
    }
    Ok(parts)
}

/// `room` is how many more bytes may go inline.
async fn attach(router: &Router, path: &Path, room: &mut usize) -> anyhow::Result<Part> {
    let name = path.file_name().unwrap_or_default().display().to_string();
    let media_type = mime_guess::from_path(path).first_or_octet_stream().to_string();
    let part = Part { filename: Some(name.clone()), media_type: Some(media_type), ..Part::default() };
    let (mut file, mut start, most) = (File::open(path).await?, Vec::new(), INLINE_BYTES.min(*room));
    // A pipe has no length, so only reading tells whether it is small.
    (&mut file).take(most as u64 + 1).read_to_end(&mut start).await?;
    if start.len() <= most {
        *room -= start.len();
        return Ok(Part { raw: Some(BASE64_STANDARD.encode(start)), ..part });
    }
    let metadata = file.metadata().await?;
    let length = metadata.is_file().then_some(metadata.len());
    let url = upload(router, &name, length, AsyncReadExt::chain(Cursor::new(start), file)).await?;
    Ok(Part { url: Some(url), ..part })
}

/// Returns the file's URL.
async fn upload(
    router: &Router,
    name: &str,
    length: Option<u64>,
    content: impl AsyncRead + Send + 'static,
) -> anyhow::Result<String> {
    router.token()?;
    let bar = progress_bar(name, length);
    let counter = bar.clone();
    let chunks = ReaderStream::with_capacity(content, READ_BYTES).inspect_ok(move |it| counter.inc(it.len() as u64));
    let mut request = router.request(Method::POST, files::PATH)?.query(&[("filename", name)]);
    if let Some(length) = length {
        request = request.header(CONTENT_LENGTH, length);
    }
    let answer = fetch(request.body(Body::wrap_stream(chunks))).await;
    bar.finish_and_clear();
    answer?["url"].as_str().map(str::to_owned).context("the answer has no `url`; is --router right?")
}
