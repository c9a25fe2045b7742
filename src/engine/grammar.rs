//! Holding a reply to a grammar, with llguidance.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{SimpleVob, TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};

use super::Constraint;
use crate::model::Tokenizer;

/// Compiles grammars for one tokenizer. Making it indexes the whole vocabulary, so keep it.
pub struct Grammars {
    factory: ParserFactory,
}

impl Grammars {
    pub fn new(tokenizer: Arc<Tokenizer>) -> Result<Self> {
        let count = tokenizer.vocabulary() as u32;
        // The marker keeps a control token from being taken for the text of its name.
        let word = |id| match tokenizer.is_control(id) {
            true => [&[TokTrie::SPECIAL_TOKEN_MARKER], tokenizer.bytes(id)].concat(),
            false => tokenizer.bytes(id).to_vec(),
        };
        let words: Vec<_> = (0..count).map(word).collect();
        let stops = &tokenizer.defaults.stops;
        let stop =
            *stops.first().ok_or_else(|| anyhow!("the model has no token that ends a reply"))?;
        let trie = TokTrie::from(&TokRxInfo::new(count, stop), &words).with_eos_tokens(stops);
        // SentencePiece puts a space before any text, so it cannot encode part of a reply.
        let encodes_parts = tokenizer.decode(&tokenizer.encode_plain("a")?) == "a";
        let vocabulary: TokEnv = Arc::new(Vocabulary { tokenizer, trie, encodes_parts });
        let mut factory = ParserFactory::new_simple(&vocabulary)?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self { factory })
    }

    /// `lark` is in llguidance's dialect of Lark, which embeds JSON schemas.
    pub fn compile(&self, lark: String) -> Result<Grammar> {
        self.start(TopLevelGrammar::from_lark(lark))
    }

    pub fn compile_schema(&self, schema: serde_json::Value) -> Result<Grammar> {
        self.start(TopLevelGrammar::from_json_schema(schema))
    }

    fn start(&self, grammar: TopLevelGrammar) -> Result<Grammar> {
        Ok(Grammar { matcher: Matcher::new(Ok(self.factory.create_parser(grammar)?)), mask: None })
    }
}

pub struct Grammar {
    matcher: Matcher,
    /// For the current position, once it has been asked for.
    mask: Option<SimpleVob>,
}

impl Grammar {
    /// The grammar after `text` has been written, or `None` if it does not allow that text.
    pub fn after(mut self, text: &str) -> Option<Self> {
        let tokens = self.matcher.tok_env().ok()?.tok_trie().greedy_tokenize(text.as_bytes());
        (self.matcher.try_consume_tokens(&tokens).ok()? == tokens.len()).then_some(self)
    }

    /// Whether the text so far is all that the grammar needs.
    pub fn is_complete(&mut self) -> bool {
        self.matcher.is_accepting().unwrap_or(false)
    }
}

impl Constraint for Grammar {
    fn mask(&mut self) -> Result<Option<&[u32]>> {
        if self.mask.is_none() {
            self.mask = Some(self.matcher.compute_mask_or_eos()?);
        }
        Ok(self.mask.as_ref().map(SimpleVob::as_slice))
    }

    fn accept(&mut self, token: u32) -> Result<()> {
        self.mask = None;
        self.matcher.consume_token(token)
    }

    fn forced(&mut self) -> Result<Vec<u32>> {
        if self.matcher.is_stopped() {
            return Ok(Vec::new());
        }
        let tokens = self.matcher.consume_ff_tokens();
        if !tokens.is_empty() {
            self.mask = None;
        }
        self.matcher.get_error().map_or(Ok(tokens), |error| Err(anyhow!(error)))
    }

    fn done(&self) -> bool {
        self.matcher.is_stopped()
    }
}

struct Vocabulary {
    tokenizer: Arc<Tokenizer>,
    trie: TokTrie,
    encodes_parts: bool,
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| {
            let exact =
                self.encodes_parts.then(|| self.tokenizer.encode_plain(text).ok()).flatten();
            exact.unwrap_or_else(|| self.trie.greedy_tokenize(text.as_bytes()))
        })
    }

    fn tokenize_is_canonical(&self) -> bool {
        self.encodes_parts
    }
}
