//! A safetensors file. Its table of words is most of it, so that stays on disk and is read a word at a time.

use std::{fs::File, os::unix::fs::FileExt, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use safetensors::{Dtype, tensor::Metadata};
use sha2::{Digest, Sha256};

const MOST_HEADER_BYTES: u64 = 16 << 20;
/// What some checkpoints put before each name.
const PREFIXES: [&str; 4] = ["", "model.", "bert.", "roberta."];

pub struct Weights {
    file: Arc<File>,
    metadata: Metadata,
    /// Where the tensors begin.
    start: u64,
    /// Of all that has been read.
    digest: Sha256,
}

/// A tensor that has not been read.
pub struct Table {
    file: Arc<File>,
    kind: Dtype,
    start: u64,
    pub rows: usize,
    pub width: usize,
}

impl Weights {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, mut length) = (File::open(path)?, [0; 8]);
        file.read_exact_at(&mut length, 0).context("it is empty")?;
        let length = u64::from_le_bytes(length);
        ensure!(
            length < MOST_HEADER_BYTES,
            "it is not in the safetensors format; a clone made without Git LFS has only a pointer"
        );
        let mut header = vec![0; length as usize];
        file.read_exact_at(&mut header, 8).context("it is cut short")?;
        let (metadata, start): (Metadata, _) = (serde_json::from_slice(&header)?, 8 + length);
        ensure!(file.metadata()?.len() == start + metadata.data_len() as u64, "it is cut short");
        Ok(Self { file: file.into(), metadata, start, digest: Sha256::new_with_prefix(header) })
    }

    pub fn has(&self, name: &str) -> bool {
        self.table(name).is_ok()
    }

    pub fn table(&self, name: &str) -> Result<Table> {
        let found = PREFIXES.iter().find_map(|prefix| self.metadata.info(&format!("{prefix}{name}")));
        let info = found.with_context(|| format!("its weights have no `{name}`"))?;
        let width =
            info.shape.last().copied().filter(|width| *width > 0).with_context(|| format!("`{name}` is empty"))?;
        let (rows, start) = (info.shape.iter().product::<usize>() / width, self.start + info.data_offsets.0 as u64);
        Ok(Table { file: self.file.clone(), kind: info.dtype, start, rows, width })
    }

    /// A whole tensor, whose rows must be `width` long.
    pub fn read(&mut self, name: &str, width: usize) -> Result<Vec<f32>> {
        let table = self.table(name)?;
        ensure!(table.width == width, "`{name}` does not have the size that config.json gives");
        let bytes = table.bytes(0, table.rows)?;
        self.digest.update(&bytes);
        table.decode(&bytes)
    }

    pub fn fingerprint(self, settings: &[&serde_json::Value]) -> String {
        hex::encode(&self.digest.chain_update(serde_json::json!(settings).to_string()).finalize()[..8])
    }
}

impl Table {
    pub fn row(&self, row: usize) -> Result<Vec<f32>> {
        ensure!(row < self.rows, "the tokenizer does not fit the weights");
        self.decode(&self.bytes(row, 1)?)
    }

    fn bytes(&self, first: usize, rows: usize) -> Result<Vec<u8>> {
        let row_bytes = self.width * self.kind.bitsize() / 8;
        let mut bytes = vec![0; rows * row_bytes];
        self.file.read_exact_at(&mut bytes, self.start + (first * row_bytes) as u64)?;
        Ok(bytes)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<f32>> {
        Ok(match self.kind {
            Dtype::F32 => bytes.as_chunks().0.iter().map(|value| f32::from_le_bytes(*value)).collect(),
            Dtype::BF16 => bytes.as_chunks().0.iter().map(|value| bf16::from_le_bytes(*value).to_f32()).collect(),
            Dtype::F16 => bytes.as_chunks().0.iter().map(|value| f16::from_le_bytes(*value).to_f32()).collect(),
            other => bail!("its weights are {other}, and not F32, F16 or BF16"),
        })
    }
}
