use std::sync::mpsc;

use mica::engine::{Finish, Output, Settings, TooLong};

use super::mock::*;

#[test]
fn requests_share_their_prefix_and_their_steps() {
    let (mock, gate) = Mock::gated();
    let (engine, log) = mock.start(SETTINGS);
    let prompts: Vec<_> = (1..=8).map(|line| [prompt(0, 150), prompt(line, 5)].concat()).collect();
    let running: Vec<_> = prompts.iter().map(|p| engine.submit(greedy(p, 30)).unwrap()).collect();
    drop(gate);
    for (generation, prompt) in running.into_iter().zip(&prompts) {
        assert_eq!(read(generation).unwrap().tokens, expected(prompt, 30));
    }
    let batches = &log.lock().unwrap().batches;
    assert!(batches.iter().flatten().sum::<usize>() <= 150 + 8 * (5 + 29));
    assert!(batches.len() <= 3 + 1 + 30, "{batches:?}");
}

#[test]
fn no_more_run_at_once_than_allowed() {
    let (mock, gate) = Mock::gated();
    let (engine, log) = mock.start(Settings { parallel: 3, ..SETTINGS });
    let running: Vec<_> =
        (0..7).map(|n| engine.submit(greedy(&prompt(n, 4), 9)).unwrap()).collect();
    drop(gate);
    assert!(running.into_iter().all(|generation| read(generation).unwrap().tokens.len() == 9));
    assert_eq!(log.lock().unwrap().batches.iter().map(Vec::len).max(), Some(3));
}

#[test]
fn a_long_prompt_reports_its_progress() {
    let (engine, _) = Mock::new().start(SETTINGS);
    let progress = [64, 128, 150].map(|done| Output::Prefill { done, total: 150 });
    assert_eq!(ask(&engine, greedy(&prompt(0, 150), 1)).asides, progress);
    assert_eq!(ask(&engine, greedy(&prompt(0, 160), 1)).asides, []);
}

#[test]
fn cancelling_stops_a_prefill_after_the_batch_in_hand() {
    let ((began, has_begun), (resume, may_resume)) = (mpsc::channel(), mpsc::channel::<()>());
    let mock = Mock::new().before(move |batch| {
        if batch == 1 {
            began.send(())?;
            may_resume.recv()?;
        }
        Ok(())
    });
    let (engine, _) = mock.start(SETTINGS);
    let generation = engine.submit(greedy(&prompt(0, 1000), 5)).unwrap();
    has_begun.recv().unwrap();
    drop(generation);
    resume.send(()).unwrap();
    assert_eq!(ask(&engine, greedy(&prompt(0, 1000), 1)).stats.cached_tokens, 2 * BATCH_ROWS);
}

#[test]
fn a_caller_that_stops_reading_is_paused_and_holds_up_nobody() {
    let (engine, log) = Mock::new().start(SETTINGS);
    let unread = engine.submit(greedy(&prompt(0, 4), 600)).unwrap();
    assert_eq!(ask(&engine, greedy(&prompt(1, 4), 700)).tokens.len(), 700);
    let rows: usize = log.lock().unwrap().batches.iter().flatten().sum();
    assert!(rows < 700 + 300, "{rows} rows");
    assert_eq!(read(unread).unwrap().tokens, expected(&prompt(0, 4), 600));
}

#[test]
fn a_reply_ends_at_a_stop_token_or_when_the_context_is_full() {
    let (engine, _) = Mock::new().start(Settings { context: 50, ..SETTINGS });
    let whole = ask(&engine, greedy(&prompt(0, 40), 0));
    assert_eq!((whole.tokens.len(), whole.finish), (10, Finish::Length));

    let mut request = greedy(&prompt(0, 40), 0);
    request.stop_tokens = vec![whole.tokens[3]];
    let stopped = ask(&engine, request);
    let before = whole.tokens.split(|&token| token == whole.tokens[3]).next().unwrap();
    assert_eq!((&stopped.tokens[..], stopped.finish), (before, Finish::Stop));
}

#[test]
fn a_prompt_that_cannot_run_is_refused() {
    let (engine, _) = Mock::new().start(Settings { context: 50, ..SETTINGS });
    let refusal = |prompt: &[u32]| engine.submit(greedy(prompt, 1)).err().unwrap();
    assert_eq!(refusal(&prompt(0, 70)).downcast_ref(), Some(&TooLong { prompt: 70, context: 50 }));
    assert_eq!(refusal(&[]).to_string(), "the prompt is empty");
    assert!(refusal(&[1, 48]).to_string().contains("token 48 is outside"));
}
