use mica::engine::{Output, Request, Sampling};

use super::mock::*;

/// Tokens 0 to 3 always have these probabilities.
const ODDS: [f32; 4] = [0.5, 0.3, 0.15, 0.05];

fn sample(sampling: Sampling, watch: Vec<u32>) -> Reply {
    let mut mock = Mock::new();
    let logit = |token| ODDS.get(token).map_or(-1e4, |odds: &f32| 5.0 + odds.ln());
    mock.predict = Box::new(move |_| (0..VOCABULARY).map(logit).collect());
    ask(&mock.start(SETTINGS).0, Request { watch, ..Request::new(vec![9], sampling) })
}

fn warm(max_tokens: usize) -> Sampling {
    Sampling { temperature: 1.0, seed: Some(1), max_tokens, ..Sampling::GREEDY }
}

#[test]
fn tokens_follow_the_filtered_distribution() {
    for (sampling, weights) in [
        (warm(2000), ODDS),
        (Sampling { temperature: 0.5, ..warm(2000) }, ODDS.map(|odds| odds * odds)),
        (Sampling { top_k: 3, ..warm(2000) }, [0.5, 0.3, 0.15, 0.0]),
        (Sampling { top_p: 0.7, ..warm(2000) }, [0.5, 0.3, 0.0, 0.0]),
        (Sampling { min_p: 0.2, ..warm(2000) }, [0.5, 0.3, 0.15, 0.0]),
    ] {
        let tokens = sample(sampling.clone(), Vec::new()).tokens;
        for (token, weight) in (0..).zip(weights) {
            let share = tokens.iter().filter(|&&each| each == token).count() as f32 / 2000.0;
            let expected = weight / weights.iter().sum::<f32>();
            let slack = if weight == 0.0 { 0.0 } else { 0.035 };
            assert!((share - expected).abs() <= slack, "{token}: {share} under {sampling:?}");
        }
    }
}

#[test]
fn a_seed_repeats_a_reply_and_no_seed_varies_it() {
    let reply = |seed| sample(Sampling { seed, ..warm(100) }, Vec::new()).tokens;
    assert_eq!(reply(Some(7)), reply(Some(7)));
    assert_ne!(reply(Some(7)), reply(Some(8)));
    assert_ne!(reply(None), reply(None));
}

#[test]
fn the_repetition_penalty_turns_to_fresh_tokens() {
    let sampling = Sampling { repetition_penalty: 3.0, max_tokens: 6, ..Sampling::GREEDY };
    assert_eq!(sample(sampling, Vec::new()).tokens, [0, 1, 2, 3, 0, 0]);
}

#[test]
fn watched_tokens_get_their_odds_and_change_nothing() {
    let reply = sample(warm(50), vec![2, 0]);
    let [Output::Odds(odds)] = &reply.asides[..] else { panic!("{:?}", reply.asides) };
    assert!((odds[0] - 0.15).abs() < 1e-5 && (odds[1] - 0.5).abs() < 1e-5, "{odds:?}");
    assert_eq!(reply.tokens, sample(warm(50), Vec::new()).tokens);
}

#[test]
fn values_out_of_range_are_named() {
    let complaint = |sampling: Sampling| sampling.check().unwrap_err().to_string();
    assert_eq!(complaint(Sampling { top_p: 1.5, ..warm(1) }), "top_p must be from 0 to 1, not 1.5");
    assert!(complaint(Sampling { temperature: f32::NAN, ..warm(1) }).starts_with("temperature"));
}
