//! A document's vectors: of the whole, of its name, and of each of its parts. They are stored at a byte a number.

use anyhow::Result;

use super::{
    calibrated_model::{CalibratedModel, QueryVector, mean},
    subjects::Document,
};
use crate::embedding::{Side, add, normalized};

/// How much its skills, examples and instruction weigh beside the description, in the vector of the whole.
const DETAILS: f32 = 0.5;
const SCALE_BYTES: usize = 4;

/// Each vector is its scale, and then its numbers.
pub struct Embeddings {
    pub bytes: Box<[u8]>,
    width: usize,
}

impl Embeddings {
    pub fn compute(calibrated_model: &CalibratedModel, document: &Document) -> Result<Self> {
        let (texts, details) = document.passages();
        let mut vectors: Vec<_> = super::calibrated_model::embed(&calibrated_model.model, Side::Document, &texts)?
            .into_iter()
            .map(|it| calibrated_model.centred(it))
            .collect();
        let details = mean(&vectors[vectors.len() - details..]);
        add(&mut vectors[0], &details, if document.description.is_empty() { 1. } else { DETAILS });
        let encode = |vector: Vec<f32>| {
            let scale = vector.iter().fold(f32::MIN_POSITIVE, |most, value| most.max(value.abs())) / 127.;
            scale
                .to_le_bytes()
                .into_iter()
                .chain(vector.into_iter().map(move |value| (value / scale).round() as i8 as u8))
        };
        Ok(Self {
            bytes: vectors.into_iter().map(normalized).flat_map(encode).collect(),
            width: calibrated_model.model.dimensions(),
        })
    }

    pub fn read(bytes: Vec<u8>, width: usize) -> Option<Self> {
        let each = SCALE_BYTES + width;
        (bytes.len() >= 2 * each && bytes.len().is_multiple_of(each)).then(|| Self { bytes: bytes.into(), width })
    }

    fn vectors(&self) -> impl Iterator<Item = (f32, &[u8])> {
        let split = self.bytes.chunks(SCALE_BYTES + self.width).filter_map(<[u8]>::split_first_chunk);
        split.map(|(scale, numbers)| (f32::from_le_bytes(*scale), numbers))
    }

    pub fn whole(&self) -> impl Iterator<Item = f32> {
        self.vectors()
            .take(1)
            .flat_map(|(scale, numbers)| numbers.iter().map(move |number| f32::from(*number as i8) * scale))
    }

    /// How like a query its whole, its name and its nearest part are.
    pub fn likeness(&self, query_vector: &QueryVector) -> [f32; 3] {
        let like = |(scale, numbers): (f32, &[u8])| {
            // Sums side by side, which the compiler can make at once.
            let mut sums = [0.; 16];
            for (numbers, values) in numbers.chunks(sums.len()).zip(query_vector.vector.chunks(sums.len())) {
                sums.iter_mut()
                    .zip(numbers)
                    .zip(values)
                    .for_each(|((sum, number), value)| *sum += f32::from(*number as i8) * value);
            }
            sums.iter().sum::<f32>() * scale + query_vector.offset
        };
        let mut all = self.vectors().map(like);
        let [whole, name] = [(); 2].map(|()| all.next().unwrap_or_default());
        [whole, name, all.reduce(f32::max).unwrap_or(whole)]
    }
}
