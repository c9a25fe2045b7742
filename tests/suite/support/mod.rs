//! What the tests share: a home to run the binary in, and models to run.

pub mod files;
mod home;
mod plans;
pub mod properties;
#[cfg(unix)]
pub mod pty;
mod tiny;

use std::path::PathBuf;

use mica::model::hub;

pub use home::Home;
#[cfg(unix)]
pub use home::program;
pub use mica::backend::specimen::{Features, Noise, random_matrix, random_plan, random_plan_of};
pub use plans::{NARROW, encoding, tokens};
pub use tiny::{tiny_gguf_contents, tiny_granite, tiny_granite_gguf};

/// For a property test that draws the same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}

/// Says that the calling test cannot run here, or fails it where every test must run.
pub fn skip(reason: &str) {
    use std::io::Write;

    assert!(std::env::var_os("MICA_TEST_REQUIRE_ALL").is_none(), "may not be skipped: {reason}");
    // Unlike `eprintln!`, this is not captured, so it shows although the test passes.
    let test = std::thread::current();
    writeln!(std::io::stderr(), "skipped {}: {reason}", test.name().unwrap_or_default()).ok();
}

/// The folder of a downloaded model. Without one, the test is skipped.
pub fn real_model(hub_id: &str) -> Option<PathBuf> {
    let folder = hub::find(&hub::Id::parse(hub_id).unwrap()).unwrap().map(|local| local.path);
    if folder.is_none() {
        skip(&format!("it needs `mica models pull {hub_id}`"));
    }
    folder
}
