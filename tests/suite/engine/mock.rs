//! A back end that caches token ids in place of keys and values.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use mica::backend::{Backend, PAGE_POSITIONS, PageBytes, Span};
use mica::engine::{
    Engine, Fallback, Finish, Generation, Output, Request, Sampling, Settings, Stats,
};
use mica::model::plan::Shape;

pub const VOCABULARY: usize = 48;
pub const BATCH_ROWS: usize = 64;

pub const SHAPE: Shape = Shape {
    layers: 1,
    width: 16,
    heads: 1,
    kv_heads: 1,
    head_dim: 16,
    hidden: 16,
    experts: 1,
    active_experts: 1,
    vocabulary: VOCABULARY,
    context: 1 << 20,
};

pub const SETTINGS: Settings =
    Settings { context: 4096, speculate: false, parallel: 8, disk_cache: 0 };

/// Gives the logits after a whole history.
pub type Predict = Box<dyn Fn(&[u32]) -> Vec<f32> + Send>;

/// What the back end was asked to do.
#[derive(Default)]
pub struct Log {
    /// The rows of each span of each batch.
    pub batches: Vec<Vec<usize>>,
    pub reservations: Vec<usize>,
}

pub struct Mock {
    pub name: &'static str,
    pub predict: Predict,
    /// Runs before each batch, with the batch's number.
    pub before: Box<dyn FnMut(usize) -> Result<()> + Send>,
    pub log: Arc<Mutex<Log>>,
    pages: Vec<[u32; PAGE_POSITIONS]>,
    logits: Vec<f32>,
}

fn noise(of: impl Hash) -> f32 {
    (BuildHasherDefault::<DefaultHasher>::new().hash_one(of) >> 40) as f32 / (1 << 24) as f32
}

/// Mostly decided by the last token, so that text repeats, but changed by every earlier one.
pub fn logits(history: &[u32]) -> Vec<f32> {
    let (last, all) = (history.last(), noise(history).to_bits());
    (0..VOCABULARY).map(|token| 8.0 * noise((last, token)).powi(8) + noise((all, token))).collect()
}

impl Mock {
    pub fn new() -> Self {
        Self {
            name: "mock",
            predict: Box::new(logits),
            before: Box::new(|_| Ok(())),
            log: Arc::default(),
            pages: Vec::new(),
            logits: Vec::new(),
        }
    }

    pub fn before(self, action: impl FnMut(usize) -> Result<()> + Send + 'static) -> Self {
        Self { before: Box::new(action), ..self }
    }

    pub fn start(self, settings: Settings) -> (Engine, Arc<Mutex<Log>>) {
        self.start_with(None, settings)
    }

    pub fn start_with(
        self,
        next: Option<Fallback>,
        settings: Settings,
    ) -> (Engine, Arc<Mutex<Log>>) {
        let log = Arc::clone(&self.log);
        (Engine::start(Box::new(self), next, &SHAPE, &settings).unwrap(), log)
    }

    /// Holds the first batch until the sender is dropped, so that a test can queue more behind it.
    pub fn gated() -> (Self, std::sync::mpsc::Sender<()>) {
        let (gate, wait) = std::sync::mpsc::channel();
        let hold = move |_| {
            let _ = wait.recv();
            Ok(())
        };
        (Self::new().before(hold), gate)
    }
}

impl Backend for Mock {
    fn device(&self) -> String {
        self.name.into()
    }

    fn batch_rows(&self) -> usize {
        BATCH_ROWS
    }

    fn reserve_pages(&mut self, count: usize) -> Result<()> {
        self.log.lock().unwrap().reservations.push(count);
        self.pages.resize(count, [u32::MAX; PAGE_POSITIONS]);
        Ok(())
    }

    fn copy_page(&mut self, from: u32, to: u32) -> Result<()> {
        self.pages[to as usize] = self.pages[from as usize];
        Ok(())
    }

    fn page_bytes(&mut self) -> Option<&mut dyn PageBytes> {
        Some(self)
    }

    fn forward(&mut self, spans: &[Span]) -> Result<()> {
        let rows: Vec<usize> = spans.iter().map(|span| span.tokens.len()).collect();
        assert!(rows.iter().sum::<usize>() <= BATCH_ROWS && !rows.contains(&0));
        let batch = self.log.lock().unwrap().batches.len();
        self.log.lock().unwrap().batches.push(rows);
        (self.before)(batch)?;

        for (index, span) in spans.iter().enumerate() {
            for (position, &token) in (span.start..).zip(span.tokens) {
                let page = span.pages[position / PAGE_POSITIONS];
                let mut others = spans.iter().enumerate().filter(|(other, _)| *other != index);
                assert!(others.all(|(_, other)| !other.pages.contains(&page)), "a shared page");
                self.pages[page as usize][position % PAGE_POSITIONS] = token;
            }
        }
        self.logits.clear();
        for span in spans {
            let cached = span.pages.iter().flat_map(|&page| self.pages[page as usize]);
            let history: Vec<u32> = cached.take(span.start + span.tokens.len()).collect();
            for end in history.len() + 1 - span.outputs..=history.len() {
                self.logits.extend((self.predict)(&history[..end]));
            }
        }
        Ok(())
    }

    fn logits(&mut self) -> Result<&[f32]> {
        Ok(&self.logits)
    }

    fn time_steps(&mut self, _: &[Span]) -> Result<Vec<Duration>> {
        unreachable!("the engine times whole steps itself")
    }
}

impl PageBytes for Mock {
    fn layout(&self) -> &'static str {
        "ids"
    }

    fn export(&self, page: u32, positions: usize) -> Vec<u8> {
        let mut page = self.pages[page as usize].map(|token| token as u8);
        page[positions..].fill(0);
        page.into()
    }

    fn import(&mut self, page: u32, bytes: &[u8]) -> Result<()> {
        self.pages[page as usize] = <[u8; PAGE_POSITIONS]>::try_from(bytes)?.map(u32::from);
        Ok(())
    }
}

/// `length` tokens that differ for each `topic`.
pub fn prompt(topic: usize, length: usize) -> Vec<u32> {
    (0..length).map(|at| (noise((topic, at)) * VOCABULARY as f32) as u32).collect()
}

pub fn greedy(prompt: &[u32], max_tokens: usize) -> Request {
    Request::new(prompt.to_vec(), Sampling { max_tokens, ..Sampling::GREEDY })
}

/// The greedy reply, worked out with no engine and no cache.
pub fn expected(prompt: &[u32], length: usize) -> Vec<u32> {
    let mut tokens = prompt.to_vec();
    for _ in 0..length {
        tokens.push(mica::backend::Pick::GREEDY.choose(&logits(&tokens)).unwrap());
    }
    tokens.split_off(prompt.len())
}

pub struct Reply {
    pub tokens: Vec<u32>,
    /// Outputs that are neither a token nor the end.
    pub asides: Vec<Output>,
    pub finish: Finish,
    pub stats: Stats,
}

pub fn read(generation: Generation) -> Result<Reply> {
    let (mut tokens, mut asides) = (Vec::new(), Vec::new());
    for output in generation {
        match output? {
            Output::Token(token) => tokens.push(token),
            Output::Done { finish, stats } => return Ok(Reply { tokens, asides, finish, stats }),
            other => asides.push(other),
        }
    }
    panic!("the stream ended without `Done`")
}

pub fn ask(engine: &Engine, request: Request) -> Reply {
    read(engine.submit(request).unwrap()).unwrap()
}
