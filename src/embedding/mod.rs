//! Runs a sentence-transformers model in process: texts go in, and vectors of length one come out.

mod encoder;
mod hub;
mod layers;
mod weights;

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use encoder::Encoder;
pub use hub::{DEFAULT_MODEL, Progress, Source};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokenizers::{EncodeOptions, Override, Tokenizer};
use weights::Weights;

use crate::model::{excerpt, json, text::decode};

/// A longer text is cut, which bounds the time for one.
const MOST_TOKENS: usize = 256;
const MOST_CHARS: usize = 8 * MOST_TOKENS;

/// Some models want to be told which side of a search a text is on.
#[derive(Clone, Copy)]
pub enum Side {
    Query,
    Document,
}

pub struct Model {
    tokenizer: Tokenizer,
    encoder: Encoder,
    /// Whether a text's vector is that of its first token, rather than the mean of all.
    first_token: bool,
    prompts: [String; 2],
    most_tokens: usize,
    /// Another for each model, wherever its files are.
    pub fingerprint: String,
}

/// `None` if there is no such file.
fn read<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<Option<T>> {
    match std::fs::read(folder.join(name)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(json::parse(&decode(&bytes.context(name.to_owned())?, name)?, name)?)),
    }
}

impl Model {
    pub fn load(folder: &Path) -> Result<Self> {
        Self::read(folder).with_context(|| format!("cannot use the model in {}", folder.display()))
    }

    fn read(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Module {
            #[serde(rename = "type")]
            kind: String,
        }
        let config = read::<Value>(folder, hub::CONFIG)?.context("it has no config.json")?;
        for Module { kind } in read::<Vec<Module>>(folder, hub::MODULES)?.unwrap_or_default() {
            if !["Transformer", "Pooling", "Normalize"].iter().any(|known| kind.ends_with(known)) {
                bail!("it has a module, {kind}, that the router cannot run");
            }
        }
        let [pooling, lengths, extras] = [hub::POOLING, hub::LENGTHS, hub::EXTRAS]
            .map(|name| read::<Value>(folder, name).map(Option::unwrap_or_default));
        let (pooling, lengths, extras) = (pooling?, lengths?, extras?);
        let pools = |old: &str, new: &str| pooling[old] == true || pooling["pooling_mode"] == new;
        let first_token = pools("pooling_mode_cls_token", "cls");
        if !(first_token || pooling.is_null() || pools("pooling_mode_mean_tokens", "mean")) {
            bail!("it pools its tokens neither by their mean nor by the first");
        }
        let prompt = |names: &[&str]| {
            names.iter().find_map(|name| extras["prompts"][name].as_str()).unwrap_or_default().to_owned()
        };
        let mut weights = Weights::open(&folder.join(hub::WEIGHTS)).context(hub::WEIGHTS)?;
        let encoder = Encoder::new(&config, &mut weights)?;
        let limits =
            [lengths["max_seq_length"].as_u64().map(|most| most as usize), encoder.most_tokens(), Some(MOST_TOKENS)];
        Ok(Self {
            tokenizer: tokenizers::from_file(folder.join(hub::TOKENIZER))
                .map_err(|error| anyhow!("{}: {error}", hub::TOKENIZER))?,
            fingerprint: weights.fingerprint(&[&config, &pooling, &lengths, &extras["prompts"]]),
            most_tokens: limits.into_iter().flatten().min().unwrap_or(MOST_TOKENS).max(2),
            prompts: [prompt(&["query"]), prompt(&["document", "passage"])],
            encoder,
            first_token,
        })
    }

    pub fn dimensions(&self) -> usize {
        self.encoder.width
    }

    /// The texts go through the model together, with no padding. It uses the current rayon pool.
    pub fn embed(&self, side: Side, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<f32>>> {
        let texts = texts.iter().map(|text| self.tokenize(side, text.as_ref())).collect::<Result<Vec<_>>>()?;
        let (states, width) = (self.encoder.run(&texts)?, self.dimensions());
        let mut tokens = states.chunks(width);
        let pool = |text: &Vec<u32>| {
            let mut sum = vec![0.; width];
            for (_, token) in
                tokens.by_ref().take(text.len()).enumerate().filter(|(at, _)| *at == 0 || !self.first_token)
            {
                add(&mut sum, token, 1.);
            }
            normalized(sum)
        };
        Ok(texts.iter().map(pool).collect())
    }

    fn tokenize(&self, side: Side, text: &str) -> Result<Vec<u32>> {
        let text = format!("{}{}", self.prompts[side as usize], excerpt(text, MOST_CHARS));
        let mut options = EncodeOptions::default();
        (options.padding, options.truncation) = (Override::Off, Override::Off);
        let encoded =
            self.tokenizer.encode(&*text, &options).wait().map_err(|error| anyhow!("cannot tokenize: {error}"))?;
        let mut ids: Vec<_> = encoded.iter().flat_map(|encoded| encoded.ids()).copied().collect();
        // The last token closes the text.
        ids.drain(self.most_tokens.min(ids.len()).saturating_sub(1)..ids.len().saturating_sub(1));
        Ok(ids)
    }
}

pub fn dot(one: &[f32], other: &[f32]) -> f32 {
    one.iter().zip(other).map(|(a, b)| a * b).sum()
}

pub fn add(sum: &mut [f32], more: &[f32], weight: f32) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += weight * more);
}

pub fn normalized(mut vector: Vec<f32>) -> Vec<f32> {
    let length = dot(&vector, &vector).sqrt().max(f32::MIN_POSITIVE);
    vector.iter_mut().for_each(|value| *value /= length);
    vector
}

/// The dot product of each of `rows` with each of `others`, row by row. All are `width` long.
pub fn products(rows: &[f32], others: &[f32], width: usize) -> Result<Vec<f32>> {
    let mut out = vec![0.; rows.len() / width * (others.len() / width)];
    layers::multiply(&mut out, layers::matrix(rows, width), layers::matrix(others, width).transposed(), 1.)
        .map(|()| out)
}
