//! The program for GPUs that are not here, through clang.

use std::process::Command;

use crate::support::{self, Home, tiny_granite};

#[test]
fn the_portable_program_compiles_for_amd_with_no_spills() {
    if Command::new("clang-19").arg("--version").output().is_err() {
        return support::skip("it needs clang-19");
    }
    let home = Home::new();
    for target in ["gfx906", "gfx1100"] {
        let mut inspect = home.mica();
        inspect.args(["inspect", "kernels", "--target", target, "-m"]).arg(tiny_granite());
        let source = inspect.assert().success().get_output().stdout.clone();
        let mut clang = assert_cmd::Command::new("clang-19");
        clang.args(
            "-x cl -cl-std=CL1.2 -target amdgcn-amd-amdhsa -nogpulib -O2 -S -o - -".split(' '),
        );
        let compiled = clang.arg(format!("-mcpu={target}")).write_stdin(source).assert().success();
        let assembly = String::from_utf8_lossy(&compiled.get_output().stdout);
        let spills =
            assembly.lines().filter_map(|line| line.trim().strip_prefix(".vgpr_spill_count:"));
        let spills: Vec<_> = spills.map(str::trim).collect();
        assert!(
            spills.len() > 10 && spills.iter().all(|&count| count == "0"),
            "{target}: {spills:?}"
        );
    }
}
