//! Keeping a program's writes inside the working and temporary directories, with Landlock.

use std::path::Path;
use std::thread;

use anyhow::Result;

pub(super) fn is_enforced() -> bool {
    confine(&std::env::temp_dir(), || Ok(())).is_ok()
}

/// Calls `start` on a confined thread. Programs started there inherit the limit; mica does not.
pub(super) fn confine<T: Send>(
    directory: &Path,
    start: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let confined = || restrict_thread(directory).and_then(|()| start());
    thread::scope(|scope| scope.spawn(confined).join().expect("starting a program does not panic"))
}

#[cfg(target_os = "linux")]
fn restrict_thread(directory: &Path) -> Result<()> {
    use landlock::{
        ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules,
    };

    // Before its third version, Landlock cannot stop a file from being truncated.
    let writes = AccessFs::from_write(ABI::V3);
    let writable = [directory, &std::env::temp_dir(), Path::new("/dev/null")];
    let rules = Ruleset::default().handle_access(writes)?.create()?;
    let status = rules.add_rules(path_beneath_rules(writable, writes))?.restrict_self()?;
    anyhow::ensure!(status.ruleset == RulesetStatus::FullyEnforced, "Landlock is not enforced");
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn restrict_thread(_: &Path) -> Result<()> {
    anyhow::bail!("only Linux has Landlock")
}
