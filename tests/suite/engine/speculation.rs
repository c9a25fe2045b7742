use mica::engine::{Request, Sampling, Settings};

use super::mock::*;

#[test]
fn drafts_save_steps_and_change_no_token() {
    let warm = Sampling { temperature: 0.6, top_p: 0.9, seed: Some(3), ..Sampling::GREEDY };
    let penalised = Sampling { repetition_penalty: 1.05, ..warm.clone() };
    for sampling in [Sampling::GREEDY, warm, penalised] {
        let [plain, drafted] = [false, true].map(|speculate| {
            let (engine, _) = Mock::new().start(Settings { speculate, context: 500, ..SETTINGS });
            ask(&engine, Request::new(prompt(0, 20), sampling.clone()))
        });
        assert_eq!((drafted.tokens.len(), plain.stats.steps), (480, 480));
        assert_eq!(drafted.tokens, plain.tokens, "{sampling:?}");
        assert!(drafted.stats.steps < 480, "{sampling:?}");
    }
}

/// Greedy, as on a GPU, where no clock has a say in the drafts. Gives the rows of each step.
fn steps(next: fn(usize) -> usize, length: usize) -> Vec<usize> {
    let mut mock = Mock::new();
    mock.predict = Box::new(move |history| {
        (0..VOCABULARY).map(|token| f32::from(token == next(history.len()))).collect()
    });
    let settings = Settings { speculate: true, ..SETTINGS };
    let (engine, log) = mock.start_with(Some(Box::new(|| unreachable!())), settings);
    let expected: Vec<u32> = (1..=length).map(|at| next(at) as u32).collect();
    assert_eq!(ask(&engine, greedy(&[0], length)).tokens, expected);
    log.lock().unwrap().batches.concat()
}

#[test]
fn drafts_grow_on_text_that_repeats_and_die_away_on_text_that_does_not() {
    let repeating = steps(|at| at % 20, 420);
    assert!(repeating.len() < 20 + 400 / 7, "{repeating:?}");

    let random = steps(|at| prompt(at, 1)[0] as usize, 600);
    // Against 600 plain steps, at the price that the engine assumes for a row on a GPU.
    let cost: f32 = random.iter().map(|&rows| 1.0 + 0.05 * (rows - 1) as f32).sum();
    assert!(cost < 600.0 * 1.03, "{cost}");
}
