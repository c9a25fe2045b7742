//! What the tests share: a home to run the binary in, and models to run.

mod home;
mod noise;
mod plans;

pub use home::Home;
pub use noise::Noise;
pub use plans::{Features, random_matrix, random_plan, random_plan_of};

/// Says that the calling test cannot run here, or fails it where every test must run.
pub fn skip(reason: &str) {
    use std::io::Write;

    assert!(std::env::var_os("MICA_TEST_REQUIRE_ALL").is_none(), "may not be skipped: {reason}");
    // Unlike `eprintln!`, this is not captured, so it shows although the test passes.
    let test = std::thread::current();
    writeln!(std::io::stderr(), "skipped {}: {reason}", test.name().unwrap_or_default()).unwrap();
}
