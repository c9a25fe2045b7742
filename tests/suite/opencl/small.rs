//! Every kernel on a model small enough for Oclgrind, which looks for races as it runs them.

use mica::backend::Pick;

use super::*;

#[test]
fn every_kernel_runs_in_floats_and_in_integers() {
    if device().is_none() {
        return;
    }
    let shape = Shape { experts: 3, active_experts: 2, vocabulary: 260, ..NARROW };
    let features = Features { window: false, ..Features::ALL };
    let plan = random_plan_of(shape, encoding("Q5_1"), features);
    let floats = Tuning { split_pages: 1, ..untuned(Path::Portable, shape.head_dim) };
    let integers = Tuning { split_pages: 1, few_rows: 1, ..dot_tuning(Dot::Plain) };
    for tuning in [floats, integers] {
        let mut backend = open(&plan, tuning);
        assert_backend_matches_twin(&plan, &mut backend, &[35, 3, 1]);
        let warm = Pick { temperature: 1.0, top_k: 3, ..Pick::GREEDY };
        let expected = warm.choose(backend.logits().unwrap()).unwrap();
        assert_eq!(backend.pick(&[warm]).unwrap(), [expected]);
    }
}
