//! The tokens that calibration runs on: prose, chat, code, sums and several languages, all written
//! for this purpose so that no benchmark's text is among them.

use anyhow::Result;

use super::SEQUENCE_TOKENS;
use crate::model::Tokenizer;
use crate::model::plan::Shape;

/// Passages, with a line of `%%` between each and the next.
const TEXT: &str = include_str!("text.txt");

/// A multiple of 16 tokens.
pub fn tokens(tokenizer: Option<&Tokenizer>, shape: &Shape) -> Result<Vec<u32>> {
    // A narrow model has little to learn, and this keeps its conversion instant.
    let wanted = (shape.width / 10).pow(2).clamp(16, 8 * SEQUENCE_TOKENS);
    let mut tokens = match tokenizer.filter(|tokenizer| tokenizer.vocabulary() <= shape.vocabulary)
    {
        Some(tokenizer) => encode(tokenizer)?,
        // Even arbitrary tokens show which columns are large.
        None => (0..wanted).map(|i| (i * 7919 % shape.vocabulary) as u32).collect(),
    };
    tokens.resize(wanted.min(tokens.len()).next_multiple_of(16), 0);
    Ok(tokens)
}

fn encode(tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    let defaults = &tokenizer.defaults;
    // Control tokens are in every chat, and give inputs unlike any others.
    let template = defaults.template.as_deref().unwrap_or_default();
    let controls = tokenizer.control_tokens().filter(|(_, name)| template.contains(name));
    let controls: Vec<_> = controls.map(|(id, _)| id).collect();
    let (mut controls, mut tokens) = (controls.iter().cycle(), Vec::new());
    for passage in TEXT.split("%%") {
        tokens.extend(tokenizer.encode_plain(passage.trim())?);
        tokens.extend(controls.next());
    }
    if let Some(bos) = defaults.bos.filter(|_| defaults.adds_bos) {
        tokens.iter_mut().step_by(SEQUENCE_TOKENS).for_each(|first| *first = bos);
    }
    Ok(tokens)
}
