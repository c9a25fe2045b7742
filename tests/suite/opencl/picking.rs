//! Choosing tokens on the device.

use mica::backend::Pick;

use super::*;

#[test]
fn the_device_chooses_the_tokens_that_the_host_would() {
    let plan = random_plan_of(NARROW, encoding("Q8_0"), Features::default());
    let tokens = tokens(100);
    let penalised: Vec<u32> = (0..301).step_by(3).collect();
    let warm = Pick { temperature: 1.3, ..Pick::GREEDY };
    let settings = [
        Pick::GREEDY,
        warm,
        Pick { top_k: 5, ..warm },
        Pick { top_p: 0.3, ..warm },
        Pick { min_p: 0.4, ..warm },
        Pick { penalty: 2.5, penalised: &penalised, ..Pick::GREEDY },
        Pick { allowed: Some(&[0, 0x0f0f_1234, 1]), top_k: 3, ..warm },
    ];
    for mut backend in backends(&plan) {
        for setting in settings {
            let logits = run(&mut backend, &tokens, &[tokens.len()]);
            let picks: Vec<_> =
                (0..100).map(|row| Pick { seed: row * 0x1_0000_0003, ..setting }).collect();
            let rows = picks.iter().zip(logits.chunks(NARROW.vocabulary));
            let expected: Vec<_> =
                rows.map(|(pick, logits)| pick.choose(logits).unwrap()).collect();
            assert_eq!(backend.pick(&picks).unwrap(), expected, "{setting:?}");
        }
        run(&mut backend, &tokens, &[1]);
        assert!(backend.pick(&[Pick { allowed: Some(&[]), ..warm }]).is_err());
    }
}

#[test]
#[ignore = "it needs an NVIDIA GPU"]
fn a_resident_launch_that_gives_up_is_run_again_as_separate_ones() {
    let plan = random_plan_of(NARROW, encoding("Q8_0"), Features::default());
    // One group then has all of a long context to attend to, while the others wait for it.
    let impatient = Tuning {
        spin_limit: 40,
        split_pages: 1024,
        one_row_program: false,
        ..tunings(&plan).remove(0)
    };
    let (folder, tokens) = (TempDir::new().unwrap(), tokens(8001));
    let open = |tuning| opening(&plan, vec![tuning], &folder).open().unwrap();
    let picked = |mut backend: OpenCl| {
        run(&mut backend, &tokens, &[500; 16]);
        let pages: Vec<u32> = (0..251).rev().collect();
        backend
            .forward(&[Span { tokens: &tokens[8000..], start: 8000, pages: &pages, outputs: 1 }])
            .unwrap();
        (
            backend.pick(&[Pick::GREEDY]).unwrap(),
            backend.logits().unwrap().to_vec(),
            backend.take_notices(),
        )
    };
    let separate = picked(open(Tuning { resident: false, ..impatient.clone() }));
    // It gives up at a barrier, and then at a relay.
    for one_row_program in [false, true] {
        let tuning = Tuning { one_row_program, ..impatient.clone() };
        // The second time it is kept, and so has no trial in which to give up.
        drop(open(tuning.clone()));
        let (token, logits, notices) = picked(open(tuning));
        assert_eq!((&token, &logits), (&separate.0, &separate.1));
        assert!(notices[0].contains("launched on its own"), "{notices:?}");
    }
}
