//! The transformers that sentence models are made of: BERT, its twin RoBERTa, and ModernBERT.

use anyhow::{Context, Result, bail, ensure};
use rten_simd::SimdUnaryOp;
use rten_vecmath::{Gelu, Silu};
use serde_json::Value;

use super::{
    MOST_TOKENS, add,
    layers::{Attention, Linear, Norm},
    weights::{Table, Weights},
};

pub struct Encoder {
    pub width: usize,
    words: Table,
    /// What BERT adds to the word at each position.
    positions: Option<Vec<f32>>,
    first_norm: Norm,
    blocks: Vec<Block>,
    /// Only ModernBERT has one. It also normalises before each step rather than after, and gates its wide layer.
    last_norm: Option<Norm>,
    activate: fn(&mut [f32]),
}

struct Block {
    joined: Linear,
    attention: Attention,
    mix: Linear,
    widen: Linear,
    narrow: Linear,
    norms: [Option<Norm>; 2],
}

/// config.json.
struct Config<'a>(&'a Value);

impl Config<'_> {
    fn number(&self, pointers: &[&str]) -> Result<f64> {
        let found = pointers.iter().find_map(|pointer| self.0.pointer(pointer)?.as_f64()).filter(|number| *number > 0.);
        found.with_context(|| format!("config.json has no `{}`", &pointers[0][1..]))
    }

    fn size(&self, pointer: &str) -> Result<usize> {
        self.number(&[pointer]).map(|size| size.ceil() as usize)
    }

    /// How the block with this number attends.
    fn modern_attention(&self, number: usize, heads: usize, width: usize) -> Result<Attention> {
        let is_global = match self.0["layer_types"][number].as_str() {
            Some(kind) => kind == "full_attention",
            None => number.is_multiple_of(self.size("/global_attn_every_n_layers")?),
        };
        let (theta, applies_to) = match is_global {
            true => (["/global_rope_theta", "/rope_parameters/full_attention/rope_theta"], usize::MAX),
            false => (
                ["/local_rope_theta", "/rope_parameters/sliding_attention/rope_theta"],
                self.size("/local_attention")? / 2,
            ),
        };
        Ok(Attention {
            heads,
            turns: Some(Attention::turns(self.number(&theta)? as f32, width / heads, MOST_TOKENS)),
            applies_to,
        })
    }
}

impl Encoder {
    pub fn new(config: &Value, weights: &mut Weights) -> Result<Self> {
        let (kind, config) = (config["model_type"].as_str().unwrap_or_default(), Config(config));
        let modern = match kind {
            "bert" | "roberta" | "xlm-roberta" => false,
            "modernbert" => true,
            other => bail!("its type is `{other}`, and the router runs bert, roberta, xlm-roberta and modernbert"),
        };
        let activate: fn(&mut [f32]) = match config.0[if modern { "hidden_activation" } else { "hidden_act" }].as_str()
        {
            Some("gelu") => |values| Gelu {}.map_mut(values),
            Some("silu") => |values| Silu {}.map_mut(values),
            other => bail!("its activation is `{}`, and not gelu or silu", other.unwrap_or_default()),
        };
        let (width, heads) = (config.size("/hidden_size")?, config.size("/num_attention_heads")?);
        let (wide, epsilon) =
            (config.size("/intermediate_size")?, config.number(&["/norm_eps", "/layer_norm_eps"])? as f32);
        ensure!(width.is_multiple_of(2 * heads), "its size is no even multiple of its heads");
        ensure!(
            modern || config.0["position_embedding_type"].as_str().is_none_or(|it| it == "absolute"),
            "its positions are not absolute"
        );
        let norm = |weights: &mut Weights, name: &str| Norm::read(weights, name, width, epsilon);
        let block = |number| {
            let (within, [joined, mix, widen, narrow], norms) = if modern {
                (
                    format!("layers.{number}"),
                    [&["attn.Wqkv"][..], &["attn.Wo"], &["mlp.Wi"], &["mlp.Wo"]],
                    ["attn_norm", "mlp_norm"],
                )
            } else {
                let joined = &["attention.self.query", "attention.self.key", "attention.self.value"][..];
                let linears = [joined, &["attention.output.dense"], &["intermediate.dense"], &["output.dense"]];
                (format!("encoder.layer.{number}"), linears, ["attention.output.LayerNorm", "output.LayerNorm"])
            };
            let mut linear = |names: &[&str], inputs, outputs| {
                let linear = Linear::read(
                    weights,
                    &names.iter().map(|name| format!("{within}.{name}")).collect::<Vec<_>>(),
                    inputs,
                )?;
                ensure!(
                    linear.outputs == outputs,
                    "`{within}.{}` does not have the size that config.json gives",
                    names[0]
                );
                Ok(linear)
            };
            Ok(Block {
                joined: linear(joined, width, 3 * width)?,
                mix: linear(mix, width, width)?,
                widen: linear(widen, width, if modern { 2 * wide } else { wide })?,
                narrow: linear(narrow, wide, width)?,
                attention: match modern {
                    true => config.modern_attention(number, heads, width)?,
                    false => Attention { heads, turns: None, applies_to: usize::MAX },
                },
                norms: [
                    (!modern || number > 0).then(|| norm(weights, &format!("{within}.{}", norms[0]))).transpose()?,
                    Some(norm(weights, &format!("{within}.{}", norms[1]))?),
                ],
            })
        };
        let blocks = (0..config.size("/num_hidden_layers")?).map(block).collect::<Result<_>>()?;
        let (words, positions, first_norm, last_norm) = if modern {
            ("tok_embeddings", None, norm(weights, "embeddings.norm")?, Some(norm(weights, "final_norm")?))
        } else {
            // RoBERTa counts its positions from after the id of its padding.
            let skipped = if kind == "bert" { 0 } else { config.size("/pad_token_id")? + 1 };
            let all = weights.read("embeddings.position_embeddings.weight", width)?;
            let mut positions = all.get(skipped * width..).context("it has no positions")?.to_vec();
            let first_type = weights.read("embeddings.token_type_embeddings.weight", width)?;
            positions.chunks_mut(width).for_each(|position| add(position, &first_type, 1.));
            ("word_embeddings", Some(positions), norm(weights, "embeddings.LayerNorm")?, None)
        };
        let words = weights.table(&format!("embeddings.{words}.weight"))?;
        ensure!(words.width == width, "its words do not have the size that config.json gives");
        Ok(Self { width, words, positions, first_norm, blocks, last_norm, activate })
    }

    pub fn most_tokens(&self) -> Option<usize> {
        self.positions.as_ref().map(|positions| positions.len() / self.width)
    }

    /// A row for each token of each text.
    pub fn run(&self, texts: &[Vec<u32>]) -> Result<Vec<f32>> {
        let (width, modern, mut state) = (self.width, self.last_norm.is_some(), Vec::new());
        for (position, id) in texts.iter().flat_map(|text| text.iter().enumerate()) {
            let mut row = self.words.row(*id as usize)?;
            self.positions.iter().for_each(|positions| add(&mut row, &positions[position * width..], 1.));
            state.extend(row);
        }
        self.first_norm.apply(&mut state);
        let (mut input, mut joined, mut wide, mut gated) = (state.clone(), Vec::new(), Vec::new(), Vec::new());
        let normalize = |norm: &Option<Norm>, now: bool, rows: &mut [f32]| {
            norm.iter().filter(|_| now).for_each(|norm| norm.apply(rows))
        };
        for block in &self.blocks {
            input.copy_from_slice(&state);
            normalize(&block.norms[0], modern, &mut input);
            block.joined.apply(&input, &mut joined)?;
            let mut start = 0;
            for length in texts.iter().filter(|text| !text.is_empty()).map(|text| text.len() * width) {
                block.attention.apply(
                    &mut joined[3 * start..3 * (start + length)],
                    &mut input[start..start + length],
                    width,
                )?;
                start += length;
            }
            block.mix.add_to(&input, &mut state)?;
            normalize(&block.norms[0], !modern, &mut state);

            input.copy_from_slice(&state);
            normalize(&block.norms[1], modern, &mut input);
            block.widen.apply(&input, &mut wide)?;
            if modern {
                gated.clear();
                for (values, gates) in wide.chunks_mut(block.widen.outputs).map(|row| row.split_at_mut(row.len() / 2)) {
                    (self.activate)(values);
                    gated.extend(values.iter().zip(gates).map(|(value, gate)| value * *gate));
                }
            } else {
                (self.activate)(&mut wide);
            }
            block.narrow.add_to(if modern { &gated } else { &wide }, &mut state)?;
            normalize(&block.norms[1], !modern, &mut state);
        }
        normalize(&self.last_norm, true, &mut state);
        Ok(state)
    }
}
