//! Perplexity and KL divergence, with every model's logits side by side, so that none is stored.

use std::path::{Path, PathBuf};

use blockquant_model::Source;
use rayon::prelude::*;
use serde::Serialize;

use crate::math::{divergence, highest};
use crate::network::{Head, Multiplier, Network, Pass, batches};
use crate::threads::on_threads;
use crate::{Error, Progress, Text};

/// About how many of a model's logits are held at a time.
const LOGITS: usize = 16 << 20;

/// How well some models predict a text. As in llama-perplexity, only the second half of each chunk is scored.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// How many chunks were run.
    pub chunks: usize,
    /// How many tokens were scored.
    pub tokens: usize,
    /// In the order given, so the base first.
    pub models: Vec<Score>,
    /// Every file that was read.
    #[serde(skip)]
    pub inputs: Vec<PathBuf>,
}

/// One model's results.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Score {
    /// As it was given.
    pub path: String,
    /// The size of its files.
    pub bytes: u64,
    /// Its perplexity.
    pub perplexity: f64,
    /// The standard error of that.
    pub perplexity_error: f64,
    /// How far it is from the base, unless it is the base.
    pub divergence: Option<Divergence>,
}

/// The KL divergence of a model's predictions from the base's, in nats.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Divergence {
    /// The mean over tokens.
    pub mean: f64,
    /// The standard error of that.
    pub standard_error: f64,
    /// The median.
    pub median: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// How often both models expect the same token most, from 0 to 1.
    pub top_token_agreement: f64,
}

/// The tokens of a text's first chunk, and the logarithm of every token's probability after each: for checking the
/// forward pass against another.
#[doc(hidden)]
pub fn logits(model: &Path, text: &Text) -> Result<(Vec<u32>, Vec<f32>), Error> {
    let (source, progress) = (Source::open(model, text.on_download.as_ref())?, Progress::default());
    let network = Network::new(&source)?;
    let (tokens, mut out) = (text.tokens(&network)?[..text.context].to_vec(), Vec::new());
    on_threads(text.threads, || {
        let hidden = Pass::new(&network, text, &progress)?.run(&tokens, &mut ())?;
        Head::new(&network)?.predict(&mut Multiplier::new(text.exact)?, &hidden, &mut out)
    })?;
    Ok((tokens, out))
}

/// What one model made of one token.
#[derive(Clone, Copy)]
struct Outcome {
    surprise: f32,
    divergence: f32,
    agrees: bool,
}

/// Scores GGUF files or Hugging Face models, the others against the first.
pub fn evaluate(models: &[PathBuf], text: &Text, progress: &Progress) -> Result<Evaluation, Error> {
    let sources = models
        .iter()
        .map(|path| Source::open(path, text.on_download.as_ref()))
        .collect::<Result<Vec<_>, _>>()?;
    let networks = sources.iter().map(Network::new).collect::<Result<Vec<_>, _>>()?;
    let base = networks.first().ok_or(Error::Usage("there is no model to evaluate".into()))?;
    fn vocabulary<'a>(network: &Network<'a>) -> Result<impl PartialEq + use<'a>, Error> {
        Ok((
            network.source.metadata.get("tokenizer.ggml.tokens"),
            network.source.tensors[network.head()?].dim(1),
        ))
    }
    for (network, path) in networks.iter().zip(models) {
        network.check_context(text.context)?;
        if vocabulary(network)? != vocabulary(base)? {
            return Err(Error::Usage(format!(
                "{} has another vocabulary than {}",
                path.display(),
                models[0].display()
            )));
        }
    }
    let tokens = text.tokens(base)?;
    let outcomes = on_threads(text.threads, || run(&networks, &tokens, text, progress))?;

    let score = |(index, outcomes): (usize, &Vec<Outcome>)| {
        let path = models[index].display().to_string();
        let (surprise, error) = mean_and_error(outcomes.iter().map(|outcome| outcome.surprise));
        if !surprise.is_finite() {
            return Err(Error::NotFinite(format!("the output of {path}")));
        }
        let divergence = (index > 0).then(|| Divergence::of(outcomes));
        Ok(Score {
            path,
            bytes: sources[index].bytes,
            perplexity: surprise.exp(),
            perplexity_error: surprise.exp() * error,
            divergence,
        })
    };
    let models = outcomes.iter().enumerate().map(score).collect::<Result<_, _>>()?;
    let inputs = sources.iter().flat_map(|source| &source.files).chain([&text.path]).cloned().collect();
    Ok(Evaluation { chunks: tokens.len() / text.context, tokens: outcomes[0].len(), models, inputs })
}

fn run(
    networks: &[Network],
    tokens: &[u32],
    text: &Text,
    progress: &Progress,
) -> Result<Vec<Vec<Outcome>>, Error> {
    let heads = networks.iter().map(Head::new).collect::<Result<Vec<_>, _>>()?;
    let (mut multiplier, mut outcomes) = (Multiplier::new(text.exact)?, vec![Vec::new(); networks.len()]);
    let (scored, vocabulary) = (text.context / 2..text.context - 1, heads[0].weights.rows);
    if let Some(token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
        return Err(Error::Unfit(format!("its head has no row {token}")));
    }
    let at_a_time = (LOGITS / vocabulary).clamp(64, 256);
    let (mut pass, mut base, mut other) = (Pass::new(&networks[0], text, progress)?, Vec::new(), Vec::new());
    progress.start(
        "Evaluating",
        tokens.len() * networks.iter().map(|network| network.shape.layers).sum::<usize>(),
    );
    for batch in batches(tokens, text.context) {
        let mut states = Vec::new();
        for network in networks {
            pass.network = network;
            let (hidden, width) = (pass.run(batch, &mut ())?, network.shape.width);
            let rows = hidden
                .chunks(text.context * width)
                .map(|chunk| &chunk[scored.start * width..scored.end * width]);
            states.push(Vec::from_iter(rows).concat());
        }
        let next = Vec::from_iter(batch.chunks(text.context).flat_map(|chunk| &chunk[scored.start + 1..]));
        for (tile, next) in next.chunks(at_a_time).enumerate() {
            for (index, (head, state)) in heads.iter().zip(&states).enumerate() {
                let hidden =
                    &state[tile * at_a_time * head.weights.columns..][..next.len() * head.weights.columns];
                head.predict(&mut multiplier, hidden, if index == 0 { &mut base } else { &mut other })?;
                let rows = base
                    .par_chunks(vocabulary)
                    .zip(if index == 0 { &base } else { &other }.par_chunks(vocabulary));
                outcomes[index].par_extend(rows.zip(next).map(|((base, own), &&next)| Outcome {
                    surprise: -own[next as usize],
                    divergence: if index > 0 { divergence(base, own) } else { 0.0 },
                    agrees: index == 0 || favourite(base) == favourite(own),
                }));
            }
            progress.advance(0)?;
        }
    }
    Ok(outcomes)
}

fn favourite(logits: &[f32]) -> Option<usize> {
    let highest = highest(logits);
    logits.iter().position(|&logit| logit == highest)
}

fn mean_and_error(values: impl ExactSizeIterator<Item = f32> + Clone) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.clone().map(f64::from).sum::<f64>() / count;
    (
        mean,
        (values.map(|value| (f64::from(value) - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0) / count)
            .sqrt(),
    )
}

impl Divergence {
    fn of(outcomes: &[Outcome]) -> Self {
        let mut sorted = Vec::from_iter(outcomes.iter().map(|outcome| outcome.divergence));
        sorted.sort_by(f32::total_cmp);
        let percentile = |share: f64| {
            let place = share * (sorted.len() - 1) as f64;
            let [below, above] = [place.floor(), place.ceil()].map(|place| f64::from(sorted[place as usize]));
            below + (above - below) * place.fract()
        };
        let (mean, standard_error) = mean_and_error(sorted.iter().copied());
        let top_token_agreement =
            outcomes.iter().filter(|outcome| outcome.agrees).count() as f64 / outcomes.len() as f64;
        Self { mean, standard_error, median: percentile(0.5), p99: percentile(0.99), top_token_agreement }
    }
}
