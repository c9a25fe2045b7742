//! The local model, with a real template, tokenizer and engine, over a back end that follows cues.

use std::sync::{Arc, Mutex};

use mica::agent::Local;
use mica::engine::{Engine, Settings};
use mica::model::plan::Shape;
use mica::model::{Source, Tokenizer};

use crate::engine::mock::{Mock, SETTINGS, SHAPE};
use crate::support::tiny_granite;

/// Where Granite's reply starts.
pub const START: &str = "assistant<|end_of_role|>";

pub fn tokenizer() -> Tokenizer {
    Source::open(tiny_granite()).unwrap().tokenizer().unwrap()
}

pub struct Puppet {
    pub model: Arc<Local>,
    /// Every text that it was asked to go on from.
    seen: Arc<Mutex<Vec<String>>>,
}

impl Puppet {
    /// One that needs no tool.
    pub fn granite(cues: &[(&str, &str)]) -> Self {
        Self::planning("none", cues)
    }

    pub fn planning(plan: &str, cues: &[(&str, &str)]) -> Self {
        Self::new(tokenizer(), 8192, plan, cues)
    }

    /// After the last place that a cue is found, it wants to write that cue's words and stop. The
    /// first cue that fits wins. Kept from its wish, it closes whatever JSON is open. Asked which
    /// tools a message needs, it says `plan`.
    pub fn new(tokenizer: Tokenizer, context: usize, plan: &str, cues: &[(&str, &str)]) -> Self {
        let (tokenizer, seen) = (Arc::new(tokenizer), Arc::<Mutex<Vec<String>>>::default());
        let cues: Vec<_> =
            cues.iter().map(|&(cue, words)| (cue.to_owned(), words.to_owned())).collect();
        let (words, log) = (Arc::clone(&tokenizer), Arc::clone(&seen));
        let router = [(START.to_owned(), plan.to_owned())];
        let mut backend = Mock::new();
        backend.predict = Box::new(move |history| {
            let text = words.decode(history);
            let cues = if text.contains("You decide whether") { &router[..] } else { &cues };
            let wish =
                cues.iter().find_map(|(cue, all)| all.strip_prefix(text.rsplit_once(cue)?.1));
            let next = words.encode(wish.unwrap_or_default()).unwrap().first().copied();
            log.lock().unwrap().push(text);
            let mut logits = vec![0.0; words.vocabulary()];
            for (token, logit) in [(b'7', 20.0), (b'}', 40.0), (b']', 60.0), (b'"', 80.0)] {
                logits[usize::from(token)] = logit;
            }
            logits[words.defaults.stops[0] as usize] = 100.0;
            next.inspect(|&next| logits[next as usize] = 120.0);
            logits
        });
        let shape = Shape { vocabulary: tokenizer.vocabulary(), ..SHAPE };
        let engine =
            Engine::start(Box::new(backend), None, &shape, &Settings { context, ..SETTINGS });
        let model = Local::new("puppet".into(), engine.unwrap(), tokenizer, Vec::new());
        Self { model: Arc::new(model.unwrap()), seen }
    }

    /// The last prompt, with its reply.
    pub fn transcript(&self) -> String {
        self.seen.lock().unwrap().last().unwrap().clone()
    }
}
