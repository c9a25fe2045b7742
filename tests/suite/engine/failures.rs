use anyhow::ensure;
use mica::backend::Backend;
use mica::engine::{Fallback, Output, Settings};

use super::mock::*;

fn failing_at(failure: usize) -> Mock {
    Mock::new().before(move |batch| {
        ensure!(batch != failure, "out of resources");
        Ok(())
    })
}

#[test]
fn replies_go_on_unbroken_when_the_device_fails() {
    // In the prompt, at its end, and while drafts are being checked.
    for failure in [0, 1, 2, 20] {
        let mut cpu = Mock::new();
        cpu.name = "CPU";
        let fallback: Fallback = Box::new(|| Ok(Box::new(cpu) as Box<dyn Backend>));
        let settings = Settings { speculate: true, ..SETTINGS };
        let (engine, _) = failing_at(failure).start_with(Some(fallback), settings);
        let [first, second] = [0, 1].map(|n| engine.submit(greedy(&prompt(n, 100), 200)).unwrap());

        let first = read(first).unwrap();
        assert_eq!(first.tokens, expected(&prompt(0, 100), 200));
        assert_eq!(read(second).unwrap().tokens, expected(&prompt(1, 100), 200));
        let notice = Output::Notice("mock failed, so CPU takes over: out of resources".into());
        assert!(first.asides.contains(&notice));
        assert_eq!(engine.device(), "CPU");
    }
}

#[test]
fn with_no_fallback_the_request_fails_and_the_next_one_works() {
    let (engine, _) = failing_at(3).start(SETTINGS);
    let error = read(engine.submit(greedy(&prompt(0, 40), 9)).unwrap()).err().unwrap();
    assert_eq!(error.to_string(), "out of resources");
    assert_eq!(ask(&engine, greedy(&prompt(0, 40), 9)).tokens, expected(&prompt(0, 40), 9));
}

#[test]
fn a_panic_reaches_every_caller_as_an_error() {
    let (engine, _) = Mock::new().before(|_| panic!("a bug")).start(SETTINGS);
    for _ in 0..2 {
        let error = read(engine.submit(greedy(&[1], 9)).unwrap()).err().unwrap();
        assert_eq!(error.to_string(), "the engine crashed: a bug");
    }
}
