use std::sync::Arc;

use mica::backend::cpu::Cpu;
use mica::engine::{Engine, Output, Request, Settings};
use mica::model::plan::Step;
use proptest::prelude::*;

use super::mock::*;
use crate::support::{Features, NARROW, encoding, random_plan_of, tokens};

#[test]
fn the_next_turn_computes_only_what_is_new() {
    let (engine, _) = Mock::new().start(SETTINGS);
    let first = prompt(0, 100);
    let reply = ask(&engine, greedy(&first, 20));
    assert_eq!((reply.stats.cached_tokens, &reply.tokens), (0, &expected(&first, 20)));

    let second = [first, reply.tokens, prompt(1, 9)].concat();
    let reply = ask(&engine, greedy(&second, 5));
    // The reply's last token was never fed back.
    assert_eq!((reply.stats.cached_tokens, reply.tokens), (119, expected(&second, 5)));
}

#[test]
fn an_edit_keeps_the_prefix_to_the_token_and_the_old_branch_too() {
    let (engine, _) = Mock::new().start(SETTINGS);
    let original = prompt(0, 400);
    ask(&engine, greedy(&original, 1));
    for at in [200, 192, 1, 399] {
        let mut edited = original.clone();
        edited[at] ^= 1;
        let reply = ask(&engine, greedy(&edited, 8));
        assert_eq!((reply.stats.cached_tokens, reply.tokens), (at, expected(&edited, 8)));
    }
    assert_eq!(ask(&engine, greedy(&original, 1)).stats.cached_tokens, 399);
}

#[test]
fn both_prompts_of_a_turn_with_tools_stay_cached_in_a_full_context() {
    let (engine, _) = Mock::new().start(Settings { context: 8192, ..SETTINGS });
    for (turn, length) in [7000, 7600, 8180].into_iter().enumerate() {
        for topic in [0, 1] {
            let cached = ask(&engine, greedy(&prompt(topic, length), 4)).stats.cached_tokens;
            assert!(turn == 0 || cached >= [7000, 7600][turn - 1], "turn {turn}: {cached}");
        }
    }
}

#[test]
fn the_least_recently_used_prompt_goes_first_and_memory_levels_off() {
    let (engine, log) = Mock::new().start(Settings { context: 1 << 16, ..SETTINGS });
    let cached = |topic| ask(&engine, greedy(&prompt(topic, 200), 1)).stats.cached_tokens;
    cached(0);
    for topic in 1..100 {
        cached(topic);
        assert_eq!(cached(0), 199);
    }
    assert_eq!(cached(99), 199);
    assert!(cached(1) < 32);
    let reservations = &log.lock().unwrap().reservations;
    assert!(reservations.len() < 8 && reservations.iter().all(|&pages| pages < 256));
}

#[test]
fn a_prompt_can_be_read_ahead() {
    let (engine, _) = Mock::new().start(SETTINGS);
    let warmed = ask(&engine, Request { prompt_only: true, ..greedy(&prompt(0, 150), 0) });
    assert!(warmed.tokens.is_empty());
    assert_eq!(ask(&engine, greedy(&prompt(0, 170), 1)).stats.cached_tokens, 150);
}

#[test]
fn an_edit_under_a_sliding_window_gives_the_logits_of_a_cold_run() {
    let mut plan = random_plan_of(NARROW, encoding("Q8_0"), Features::default());
    for step in &mut plan.steps {
        if let Step::Attend(attend) = step {
            attend.window = Some(128);
        }
    }
    let plan = Arc::new(plan);
    let start = || {
        let cpu = Cpu::new(Arc::clone(&plan), 2).unwrap();
        Engine::start(Box::new(cpu), None, &plan.shape, &SETTINGS).unwrap()
    };
    let odds = |engine: &Engine, prompt: &[u32]| {
        let watch = (0..plan.shape.vocabulary as u32).collect();
        let reply = ask(engine, Request { watch, ..greedy(prompt, 1) });
        let odds = reply.asides.into_iter().find(|aside| matches!(aside, Output::Odds(_)));
        (odds.unwrap(), reply.stats.cached_tokens)
    };

    let (warm, original) = (start(), tokens(400));
    let unedited = odds(&warm, &original[..260]).0;
    odds(&warm, &original);
    // The shorter edit's window reaches back into what stayed cached.
    for (length, cached) in [(260, 200), (400, 260)] {
        let mut edited = original[..length].to_vec();
        edited[200] ^= 1;
        let cold = odds(&start(), &edited).0;
        assert!(cold != unedited);
        assert!(odds(&warm, &edited) == (cold, cached));
    }
}

proptest! {
    #![proptest_config(crate::support::seeded(24))]

    /// The cache is small enough to evict and suspend all the time. Some callers walk away.
    #[test]
    fn any_mix_of_requests_gets_the_replies_of_a_cold_run(
        requests in prop::collection::vec(
            (0..2_usize, 0..70_usize, 1..30_usize, 1..60_usize, prop::bool::weighted(0.15)),
            1..20,
        ),
        speculate: bool,
    ) {
        let (engine, log) = Mock::new().start(Settings { context: 160, speculate, parallel: 6, ..SETTINGS });
        let mut running = Vec::new();
        for (topic, shared, own, length, leaves) in requests {
            let prompt = [prompt(topic, shared), prompt(own, own)].concat();
            let generation = engine.submit(greedy(&prompt, length)).unwrap();
            running.extend((!leaves).then(|| (generation, expected(&prompt, length))));
        }
        for (generation, expected) in running {
            prop_assert_eq!(read(generation).unwrap().tokens, expected);
        }
        prop_assert!(log.lock().unwrap().reservations.iter().all(|&pages| pages <= 12));
    }
}
