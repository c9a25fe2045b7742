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
