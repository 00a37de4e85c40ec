//! The text that a quantization is calibrated on.

use std::num::NonZeroUsize;

use blockquant_model::Source;

use crate::network::Network;
use crate::{Error, Text};

/// Every token's activations are in memory at once, so more than this many are taken only on request.
const USUAL_TOKENS: usize = 16_384;

/// A network, and the chunks that it is calibrated on.
pub(crate) struct Run<'a> {
    pub network: Network<'a>,
    pub tokens: Vec<u32>,
    pub text: &'a Text,
}

impl<'a> Run<'a> {
    pub fn new(source: &'a Source, text: &'a Text) -> Result<Self, Error> {
        let network = Network::new(source)?;
        let all = Text { chunks: None, ..text.clone() }.tokens(&network)?;
        let tokens =
            spread(&all, text.context, text.chunks.map_or(USUAL_TOKENS / text.context, NonZeroUsize::get));
        Ok(Self { network, tokens, text })
    }
}

/// At most `count` chunks, and at least one, evenly apart.
pub(crate) fn spread(tokens: &[u32], context: usize, count: usize) -> Vec<u32> {
    let all = tokens.len() / context;
    let count = count.clamp(1, all);
    (0..count).flat_map(|chunk| &tokens[chunk * all / count * context..][..context]).copied().collect()
}
