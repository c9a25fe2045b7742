//! One request as the engine works on it.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::draft::{Drafter, Guess, MOST_DRAFTED};
use super::generation::Outlet;
use super::{Constraint, Finish, Output, Request, Sampling, Stats};
use crate::backend::{PAGE_POSITIONS, Pick, Span};

pub struct Sequence {
    /// The prompt, the reply so far, and during a step the draft.
    tokens: Vec<u32>,
    /// How many of the last `tokens` are a draft.
    drafted: usize,
    /// How many `tokens` the cache holds. Always fewer than all, as the last gives the next logits.
    pub computed: usize,
    pub pages: Vec<u32>,
    /// How many `tokens` belong on disk.
    pub keep: usize,
    /// The reply ends when there are this many `tokens`.
    limit: usize,

    sampling: Sampling,
    seed: u64,
    stop_tokens: Vec<u32>,
    constraint: Option<Box<dyn Constraint>>,
    /// Whether the constraint limits the choice that is being made, or else the last one.
    masked: bool,
    watch: Vec<u32>,
    prompt_only: bool,
    /// For each output of the step in hand.
    penalised: Vec<Vec<u32>>,

    drafter: Drafter,
    /// The drafter's last offer, whether or not it was taken.
    pub guesses: Vec<Guess>,

    outlet: Outlet,
    stats: Stats,
    started: Option<Instant>,
    ended: bool,
}

impl Sequence {
    pub fn new(request: Request, context: usize, outlet: Outlet) -> Self {
        let Request { prompt, sampling, stop_tokens, constraint, watch, prompt_only, keep } =
            request;
        let limit = match sampling.max_tokens {
            0 => context,
            most => context.min(prompt.len().saturating_add(most)),
        };
        Self {
            stats: Stats { prompt_tokens: prompt.len(), ..Stats::default() },
            keep: keep.min(prompt.len()),
            tokens: prompt,
            drafted: 0,
            computed: 0,
            pages: Vec::new(),
            limit,
            seed: sampling.seed_or_random(),
            sampling,
            stop_tokens,
            constraint,
            masked: false,
            watch,
            prompt_only,
            penalised: Vec::new(),
            drafter: Drafter::default(),
            guesses: Vec::new(),
            outlet,
            started: None,
            ended: false,
        }
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// How many tokens are yet to be computed.
    pub fn pending(&self) -> usize {
        self.tokens.len() - self.computed
    }

    /// The most positions that the next step can fill.
    pub fn reach(&self) -> usize {
        self.limit.min(self.tokens.len() + MOST_DRAFTED)
    }

    pub fn is_over(&self) -> bool {
        self.ended || self.outlet.is_cancelled()
    }

    pub fn is_paused(&self) -> bool {
        self.outlet.is_full()
    }

    pub fn is_watching(&self) -> bool {
        !self.watch.is_empty()
    }

    /// Whether the caller expects the same reply every time.
    pub fn is_repeatable(&self) -> bool {
        self.sampling.seed.is_some() || self.sampling.temperature == 0.0
    }

    /// Starts, or starts again, on pages that hold the first `cached` tokens.
    pub fn start(&mut self, pages: Vec<u32>, cached: usize) {
        (self.pages, self.computed) = (pages, cached);
        if self.started.is_none() {
            self.started = Some(Instant::now());
            self.stats.cached_tokens = cached;
            if !self.prompt_only && !self.is_watching() {
                self.attempt(Self::advance);
            }
        }
    }

    /// Gives up its pages, and with them all that was computed.
    pub fn suspend(&mut self) -> Vec<u32> {
        self.take_draft();
        self.guesses.clear();
        self.computed = 0;
        std::mem::take(&mut self.pages)
    }

    /// Guesses the next tokens. None is offered under a mask, which only the first could get.
    pub fn guess(&mut self) {
        if !self.masked && self.stats.steps > 0 {
            let most = MOST_DRAFTED.min(self.limit - self.tokens.len() - 1);
            self.guesses = self.drafter.guess(&mut self.tokens, most);
        }
    }

    /// Adds the next guess to the draft.
    pub fn draft_one(&mut self) {
        self.tokens.push(self.guesses[self.drafted].token);
        self.drafted += 1;
    }

    fn take_draft(&mut self) -> Vec<u32> {
        self.tokens.split_off(self.tokens.len() - std::mem::take(&mut self.drafted))
    }

    /// How many tokens are chosen after a step that computes `rows` more.
    pub fn outputs(&self, rows: usize) -> usize {
        if rows == self.pending() { self.drafted + 1 } else { 0 }
    }

    pub fn span(&self, rows: usize) -> Span<'_> {
        let end = self.computed + rows;
        Span {
            tokens: &self.tokens[self.computed..end],
            start: self.computed,
            pages: &self.pages[..end.div_ceil(PAGE_POSITIONS)],
            outputs: self.outputs(rows),
        }
    }

    /// Adds how to choose after the last token and after each of the draft's.
    pub fn add_picks<'a>(&'a mut self, picks: &mut Vec<Pick<'a>>) {
        let next = self.tokens.len() - self.drafted;
        let positions = next..=self.tokens.len();
        self.penalised.clear();
        self.penalised
            .extend(positions.clone().map(|end| self.sampling.penalised(&self.tokens[..end])));

        let mut allowed = mask(&mut self.constraint).unwrap_or_else(|error| {
            self.outlet.send(Err(error), self.stats);
            self.ended = true;
            None
        });
        self.masked = allowed.is_some();
        for (position, penalised) in positions.zip(&self.penalised) {
            let pick = self.sampling.pick(self.seed, position, penalised);
            picks.push(Pick { allowed: allowed.take(), ..pick });
        }
    }

    pub fn report_odds(&mut self, logits: &[f32]) {
        let total = super::log_sum_exp(logits);
        let watch = std::mem::take(&mut self.watch);
        let odds = watch.iter().map(|&token| (logits[token as usize] - total).exp());
        self.send(Output::Odds(odds.collect()));
    }

    /// Takes in a step that computed `rows` tokens and chose `chosen`. Gives how many of those rows
    /// hold true tokens: the rest are the part of the draft that was wrong.
    pub fn absorb(&mut self, rows: usize, chosen: &[u32]) -> usize {
        let draft = self.take_draft();
        let mut kept = rows - draft.len();
        self.note_progress(kept, !chosen.is_empty());
        if self.prompt_only && !chosen.is_empty() {
            self.finish(Finish::Stop);
        }

        let before = self.tokens.len();
        for (index, &token) in chosen.iter().enumerate() {
            if self.ended {
                break;
            }
            self.attempt(|this| this.accept(token));
            // The next choice stands if it was made after these very tokens, and needs no mask.
            if self.tokens[before..] != draft[..draft.len().min(index + 1)]
                || index == draft.len()
                || !matches!(mask(&mut self.constraint), Ok(None))
            {
                break;
            }
            kept += 1;
        }
        self.drafter.learn(&self.guesses, &self.tokens[before..]);
        self.guesses.clear();
        kept
    }

    fn note_progress(&mut self, rows: usize, chose: bool) {
        let elapsed = self.started.map(|started| started.elapsed()).unwrap_or_default();
        if self.stats.steps > 0 {
            self.stats.decode = elapsed - self.stats.prefill;
        } else {
            self.stats.prefill = elapsed;
            if !chose || self.computed > self.stats.cached_tokens {
                self.send(Output::Prefill { done: self.computed + rows, total: self.tokens.len() });
            }
        }
        self.stats.steps += usize::from(chose);
    }

    fn accept(&mut self, token: u32) -> Result<()> {
        if self.stop_tokens.contains(&token) {
            self.finish(Finish::Stop);
            return Ok(());
        }
        if let Some(constraint) = &mut self.constraint {
            constraint.accept(token)?;
        }
        self.push(token);
        self.advance()
    }

    /// Adds what the constraint forces, and ends the reply if it is complete or at its limit.
    fn advance(&mut self) -> Result<()> {
        let forced = self.constraint.as_mut().map(|constraint| constraint.forced()).transpose()?;
        for token in forced.unwrap_or_default() {
            if self.stop_tokens.contains(&token) {
                self.finish(Finish::Stop);
                return Ok(());
            } else if self.tokens.len() == self.limit {
                self.finish(Finish::Length);
                return Ok(());
            }
            self.push(token);
        }
        if self.constraint.as_ref().is_some_and(|constraint| constraint.done()) {
            self.finish(Finish::Stop);
        } else if self.tokens.len() == self.limit {
            self.finish(Finish::Length);
        }
        Ok(())
    }

    fn push(&mut self, token: u32) {
        self.tokens.push(token);
        self.stats.generated_tokens += 1;
        self.send(Output::Token(token));
    }

    pub fn send(&self, output: Output) {
        self.outlet.send(Ok(output), self.stats);
    }

    fn finish(&mut self, finish: Finish) {
        self.send(Output::Done { finish, stats: self.stats });
        self.ended = true;
    }

    pub fn fail(&mut self, error: anyhow::Error) {
        self.outlet.send(Err(error), self.stats);
        self.ended = true;
    }

    /// A constraint's error ends its own request, and no other.
    fn attempt(&mut self, action: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = action(self) {
            self.fail(error);
        }
    }
}

fn mask(constraint: &mut Option<Box<dyn Constraint>>) -> Result<Option<&[u32]>> {
    let Some(constraint) = constraint else { return Ok(None) };
    let mask = constraint.mask()?;
    ensure!(
        mask.is_none_or(|mask| mask.iter().any(|&word| word != 0)),
        "no token can continue the reply in the required form"
    );
    Ok(mask)
}
