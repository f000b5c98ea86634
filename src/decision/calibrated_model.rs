//! Puts any model's similarities on one scale: 0 for unrelated texts, and 1 for a request and an agent that suits it.
//!
//! Models differ widely in their raw figures, and a short or vague text is somewhat like everything. So the scale comes
//! from a few fixed requests and descriptions, and each text is measured against how alike it is to those.

use std::path::Path;

use anyhow::Result;

use crate::embedding::{Model, Side, add, dot, normalized};

/// Each line is a request, a tab, and a description that suits it. They are model-written.
const PROBES: &str = include_str!("probes.tsv");
/// The first lines are about nothing in particular.
const VAGUE: usize = 4;
/// How much of what all texts share is taken out of each vector.
const CENTRING: f32 = 0.5;
/// How much of its likeness to any request is held against a document.
const DOCUMENT_DISCOUNT: f32 = 0.5;

pub struct CalibratedModel {
    pub model: Model,
    centre: Vec<f32>,
    /// The mean request, and the mean description.
    usual: [Vec<f32>; 2],
    /// The raw similarities of unrelated and of related texts.
    low: f32,
    high: f32,
}

/// A text to compare documents with: their similarity is the dot product with `vector`, plus `offset`.
pub struct QueryVector {
    pub vector: Vec<f32>,
    pub offset: f32,
}

pub fn mean(vectors: &[Vec<f32>]) -> Vec<f32> {
    let mut sum = vec![0.; vectors.first().map_or(0, Vec::len)];
    vectors.iter().for_each(|vector| add(&mut sum, vector, 1. / vectors.len() as f32));
    sum
}

/// Some tokenizers know a word whole only behind a space. Spelt out in pieces, a lone word would lose its meaning.
pub fn embed(model: &Model, side: Side, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<f32>>> {
    let spaced = |text: &str| if text.contains(char::is_whitespace) { text.to_owned() } else { format!(" {text}") };
    model.embed(side, &texts.iter().map(|text| spaced(text.as_ref().trim())).collect::<Vec<_>>())
}

impl CalibratedModel {
    pub fn load(folder: &Path) -> Result<Self> {
        let model = Model::load(folder)?;
        let (requests, descriptions): (Vec<_>, Vec<_>) =
            PROBES.lines().filter_map(|line| line.split_once('\t')).unzip();
        let sides = [embed(&model, Side::Query, &requests)?, embed(&model, Side::Document, &descriptions)?];
        let mut calibrated_model =
            Self { model, centre: mean(&sides.concat()), usual: Default::default(), low: 0., high: 0. };
        let [requests, descriptions] =
            sides.map(|side| side.into_iter().map(|vector| calibrated_model.centred(vector)).collect::<Vec<_>>());
        calibrated_model.usual = [mean(&requests), mean(&descriptions)];
        let (requests, descriptions) = (&requests[VAGUE..], &descriptions[VAGUE..]);
        let count = requests.len() as f32;
        calibrated_model.high =
            requests.iter().zip(descriptions).map(|(request, description)| dot(request, description)).sum::<f32>()
                / count;
        calibrated_model.low =
            (dot(&mean(requests), &mean(descriptions)) * count - calibrated_model.high) / (count - 1.);
        anyhow::ensure!(
            calibrated_model.high > calibrated_model.low,
            "the model in {} does not tell related texts from others",
            folder.display()
        );
        Ok(calibrated_model)
    }

    pub fn centred(&self, mut vector: Vec<f32>) -> Vec<f32> {
        add(&mut vector, &self.centre, -CENTRING);
        normalized(vector)
    }

    pub fn query_vectors(&self, texts: &[&str]) -> Result<Vec<QueryVector>> {
        let range = self.high - self.low;
        let query_vector = |vector| {
            let mut vector = self.centred(vector);
            let offset = (DOCUMENT_DISCOUNT * self.low - dot(&vector, &self.usual[1])) / range;
            add(&mut vector, &self.usual[0], -DOCUMENT_DISCOUNT);
            vector.iter_mut().for_each(|value| *value /= range);
            QueryVector { vector, offset }
        };
        Ok(embed(&self.model, Side::Query, texts)?.into_iter().map(query_vector).collect())
    }
}
