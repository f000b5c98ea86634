//! The pieces of a transformer. Each works on rows of numbers, one row for each token.

use anyhow::Result;
use rten_gemm::{BiasVector, GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
use rten_simd::SimdOp;
use rten_tensor::Matrix;
use rten_vecmath::{Normalize, NormalizeOptions, Softmax, Sum, SumSquareSub};

use super::weights::Weights;

thread_local! {
    static GEMM: GemmExecutor = GemmExecutor::new();
}

pub fn matrix(rows: &[f32], width: usize) -> Matrix<'_, f32> {
    Matrix::from_data([rows.len() / width, width], rows)
}

pub fn multiply(out: &mut [f32], left: Matrix<f32>, right: Matrix<f32>, alpha: f32) -> Result<()> {
    let (left, right, options) =
        (GemmInputA::Unpacked(left), GemmInputB::Unpacked(right), GemmOptions { alpha, ..Default::default() });
    Ok(GEMM.with(|gemm| gemm.gemm(out, left, right, options))?)
}

fn optional_bias(weights: &mut Weights, name: &str, width: usize) -> Result<Option<Vec<f32>>> {
    let name = format!("{name}.bias");
    weights.has(&name).then(|| weights.read(&name, width)).transpose()
}

pub struct Linear {
    packed: PackedBMatrix<f32>,
    bias: Option<Vec<f32>>,
    inputs: usize,
    pub outputs: usize,
}

impl Linear {
    /// Several, side by side, are one.
    pub fn read(weights: &mut Weights, names: &[String], inputs: usize) -> Result<Self> {
        let (mut rows, mut bias) = (Vec::new(), None::<Vec<f32>>);
        for name in names {
            let more = weights.read(&format!("{name}.weight"), inputs)?;
            optional_bias(weights, name, more.len() / inputs)?
                .into_iter()
                .for_each(|more| bias.get_or_insert_default().extend(more));
            rows.extend(more);
        }
        let packed = GEMM.with(|gemm| gemm.prepack_b(matrix(&rows, inputs).transposed()));
        Ok(Self { packed, bias, inputs, outputs: rows.len() / inputs })
    }

    pub fn apply(&self, rows: &[f32], out: &mut Vec<f32>) -> Result<()> {
        out.resize(rows.len() / self.inputs * self.outputs, 0.);
        self.run(rows, out, 0.)
    }

    pub fn add_to(&self, rows: &[f32], out: &mut [f32]) -> Result<()> {
        self.run(rows, out, 1.)
    }

    fn run(&self, rows: &[f32], out: &mut [f32], beta: f32) -> Result<()> {
        let options = GemmOptions { beta, bias: self.bias.as_deref().map(BiasVector::Row), ..Default::default() };
        let rows = GemmInputA::Unpacked(matrix(rows, self.inputs));
        Ok(GEMM.with(|gemm| gemm.gemm(out, rows, GemmInputB::Packed(&self.packed), options))?)
    }
}

pub struct Norm {
    scale: Vec<f32>,
    bias: Option<Vec<f32>>,
    epsilon: f32,
}

impl Norm {
    pub fn read(weights: &mut Weights, name: &str, width: usize, epsilon: f32) -> Result<Self> {
        Ok(Self {
            scale: weights.read(&format!("{name}.weight"), width)?,
            bias: optional_bias(weights, name, width)?,
            epsilon,
        })
    }

    pub fn apply(&self, rows: &mut [f32]) {
        let width = self.scale.len() as f32;
        for row in rows.chunks_mut(self.scale.len()) {
            let mean = Sum::new(row).dispatch() / width;
            let scale = (SumSquareSub::new(row, mean).dispatch() / width + self.epsilon).sqrt().recip();
            let (element_scale, element_bias) = (Some(&self.scale[..]), self.bias.as_deref());
            Normalize::new_mut(
                row,
                NormalizeOptions { pre_scale_bias: mean, scale, element_scale, bias: 0., element_bias },
            )
            .dispatch();
        }
    }
}

pub struct Attention {
    pub heads: usize,
    /// For each position and each pair of a head's numbers, the sine and cosine by which it is turned.
    pub turns: Option<std::sync::Arc<[(f32, f32)]>>,
    /// How far a token sees to either side.
    pub applies_to: usize,
}

impl Attention {
    pub fn turns(theta: f32, head_width: usize, positions: usize) -> std::sync::Arc<[(f32, f32)]> {
        let angle =
            move |position: usize, pair: usize| position as f32 * theta.powf(-2. * pair as f32 / head_width as f32);
        (0..positions)
            .flat_map(|position| (0..head_width / 2).map(move |pair| angle(position, pair).sin_cos()))
            .collect()
    }

    /// Each row of `joined` is a token's query, key and value. They are all of one text.
    pub fn apply(&self, joined: &mut [f32], out: &mut [f32], width: usize) -> Result<()> {
        let (tokens, head_width) = (out.len() / width, width / self.heads);
        for (row, turns) in
            joined.chunks_mut(3 * width).zip(self.turns.iter().flat_map(|turns| turns.chunks(head_width / 2)))
        {
            for head in row[..2 * width].chunks_mut(head_width) {
                let (low, high) = head.split_at_mut(head_width / 2);
                for ((low, high), (sin, cos)) in low.iter_mut().zip(high).zip(turns) {
                    (*low, *high) = (*low * cos - *high * sin, *high * cos + *low * sin);
                }
            }
        }
        let (mut scores, mut mixed) = (vec![0.; tokens * tokens], vec![0.; tokens * head_width]);
        for start in (0..width).step_by(head_width) {
            let part = |which: usize| {
                Matrix::from_slice_with_strides([tokens, head_width], &joined[which * width + start..], [3 * width, 1])
            };
            multiply(&mut scores, part(0)?, part(1)?.transposed(), (head_width as f32).sqrt().recip())?;
            for (token, row) in scores.chunks_mut(tokens).enumerate() {
                let (first, end) = (
                    token.saturating_sub(self.applies_to),
                    tokens.min(token.saturating_add(self.applies_to).saturating_add(1)),
                );
                Softmax::new_mut(&mut row[first..end]).dispatch();
                row[..first].fill(0.);
                row[end..].fill(0.);
            }
            multiply(&mut mixed, matrix(&scores, tokens), part(2)?, 1.)?;
            for (row, mixed) in out.chunks_mut(width).zip(mixed.chunks(head_width)) {
                row[start..start + head_width].copy_from_slice(mixed);
            }
        }
        Ok(())
    }
}
