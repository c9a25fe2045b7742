//! Paths that fail, and programs that are kept.

use super::*;

fn portable() -> Option<(&'static opencl::Device, Arc<Plan>, Tuning)> {
    let device = device()?;
    let plan = Arc::new(random_plan_of(NARROW, encoding("Q8_0"), Features::default()));
    Some((device, plan, Tuning::new(Path::Portable, &device.limits, NARROW.head_dim)))
}

#[test]
fn a_path_that_does_not_build_or_is_wrong_gives_way_with_a_notice() {
    let Some((device, plan, sound)) = portable() else { return };
    let unbuildable = Tuning { attend_warps: 0, ..sound.clone() };
    // With one warp, most queries of a prompt are never attended to.
    let wrong = Tuning { attend_warps: 1, ..sound.clone() };
    let folder = tempfile::tempdir().unwrap();
    let mut backend =
        OpenCl::open_with(&plan, device, vec![unbuildable, wrong, sound], folder.path()).unwrap();

    let notices = backend.take_notices();
    assert_eq!(notices.len(), 2, "{notices:?}");
    assert!(
        notices[0].contains("do not build") && notices[1].contains("differ from the CPU's"),
        "{notices:?}"
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_damaged_kept_program_is_built_again() {
    let Some((device, plan, tuning)) = portable() else { return };
    let folder = tempfile::tempdir().unwrap();
    let logits = || {
        let mut backend =
            OpenCl::open_with(&plan, device, vec![tuning.clone()], folder.path()).unwrap();
        run(&mut backend, &tokens(2), &[2])
    };
    let built = logits();
    assert_eq!(logits(), built);

    let kept = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let half = kept.metadata().unwrap().len() / 2;
    std::fs::File::options().write(true).open(&kept).unwrap().set_len(half).unwrap();
    assert_eq!(logits(), built);
    assert!(kept.metadata().unwrap().len() > half);
}
