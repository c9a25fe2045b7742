//! The program for GPUs that are not here, through their makers' compilers.

use std::path::PathBuf;
use std::{env, fs};

use assert_cmd::Command;

use crate::support::{self, Home};

/// The folder of `bitcode/opencl.bc`, from ROCm's device libraries.
const DEVICE_LIBRARIES: &str = "MICA_TEST_ROCM_LIBRARIES";

/// The program for a real model, whose sizes decide how many registers a kernel needs.
fn program(target: &str, compiler: &str, more: &[&str]) -> Option<String> {
    if Command::new(compiler).arg("--help").output().is_err() {
        support::skip(&format!("it needs {compiler}"));
        return None;
    }
    static HOME: std::sync::LazyLock<Home> = std::sync::LazyLock::new(Home::new);
    let model = support::real_model("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    let mut inspect = HOME.mica();
    inspect
        .args(["inspect", "kernels", "--quant", "q8", "--target", target, "-m"])
        .arg(model)
        .args(more);
    Some(String::from_utf8(inspect.assert().success().get_output().stdout.clone()).unwrap())
}

/// The options are on the first line.
fn options(program: &str) -> &str {
    program.lines().next().unwrap().trim_start_matches("// ")
}

/// `decode` and `prefill` are the instructions that those projections must multiply with.
fn assert_compiles_for_amd(clang: &str, target: &str, more: &[&str], [decode, prefill]: [&str; 2]) {
    let Some(libraries) = env::var_os(DEVICE_LIBRARIES).map(PathBuf::from) else {
        return support::skip(&format!("it needs {DEVICE_LIBRARIES}"));
    };
    let Some(program) = program(target, clang, &[]) else { return };
    let mut compile = Command::new(clang);
    compile.args("-x cl -target amdgcn-amd-amdhsa -O3 -S -o - -".split(' '));
    compile.arg(format!("--rocm-device-lib-path={}", libraries.display()));
    compile.arg(format!("-mcpu={target}")).args(more).args(options(&program).split(' '));
    let output = compile.write_stdin(program.clone()).assert().success().get_output().clone();

    let assembly = String::from_utf8(output.stdout).unwrap();
    let mut multiplying = [0, 0];
    // A newer clang also emits each kernel as a function, which nothing calls.
    let functions = assembly.split("; -- Begin function ").skip(1);
    for kernel in functions.filter(|function| !function.starts_with("__clang_ocl")) {
        let name = kernel.lines().next().unwrap();
        assert!(kernel.contains("; ScratchSize: 0\n"), "{target}: {name} spills");
        multiplying[0] += usize::from(name.starts_with("step_") && kernel.contains(decode));
        multiplying[1] += usize::from(name.starts_with("project_") && kernel.contains(prefill));
    }
    let counts =
        [".operation = PROJECT,", "\nPROJECT_MANY_KERNEL("].map(|it| program.matches(it).count());
    assert!(
        multiplying[0] >= counts[0] && counts[0] >= 5,
        "{target}: {multiplying:?} of {counts:?}"
    );
    assert_eq!(multiplying[1], counts[1], "{target}");
}

const SDOT4: &str = "v_dot4";
const WMMA: [&str; 2] = ["v_dot4_i32_iu8", "v_wmma_f32_16x16x16_bf16"];

#[test]
fn gcn_and_cdna_get_their_dot_product_and_spill_nothing() {
    assert_compiles_for_amd("clang-19", "gfx803", &[], ["v_mul_f32", "v_mul_f32"]);
    assert_compiles_for_amd("clang-19", "gfx906", &[], [SDOT4, SDOT4]);
    assert_compiles_for_amd("clang-19", "gfx90a", &[], [SDOT4, SDOT4]);
}

#[test]
fn rdna2_compiles_for_both_sizes_of_wavefront() {
    assert_compiles_for_amd("clang-19", "gfx1030", &[], [SDOT4, SDOT4]);
    assert_compiles_for_amd("clang-19", "gfx1030", &["-mwavefrontsize64"], [SDOT4, SDOT4]);
}

#[test]
fn rdna3_and_rdna4_get_wmma_from_an_old_and_a_new_llvm() {
    for clang in ["clang-19", "clang-23"] {
        assert_compiles_for_amd(clang, "gfx1100", &[], WMMA);
        assert_compiles_for_amd(clang, "gfx1201", &[], WMMA);
    }
}

/// The driver's compiler is not to be had without a GPU, and LLVM's is the nearest.
#[test]
fn both_of_nvidias_programs_compile_and_only_that_for_one_row_relays() {
    for (target, more) in
        [("sm_75", &[][..]), ("sm_86", &["--one-row"]), ("sm_90", &[]), ("sm_90", &["--one-row"])]
    {
        let Some(program) = program(target, "clang-19", more) else { return };
        let mut compile = Command::new("clang-19");
        compile.args("-x cl -target nvptx64-nvidia-nvcl -O1 -S -o - -".split(' '));
        compile.arg(format!("-march={target}")).args(options(&program).split(' '));
        let output = compile.write_stdin(program).assert().success().get_output().clone();
        let ptx = String::from_utf8(output.stdout).unwrap();
        assert!(ptx.contains(".entry resident(") && ptx.contains("mma.sync"), "{target}");
        assert_eq!(ptx.contains("ld.relaxed.gpu"), !more.is_empty(), "{target} {more:?}");
    }
}

#[test]
fn intel_gets_its_dot_product_and_spills_nothing() {
    let Some(program) = program("intel", "ocloc", &[]) else { return };
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("program.cl"), &program).unwrap();
    let mut compile = Command::new("ocloc");
    compile.args([
        "compile",
        "-file",
        "program.cl",
        "-device",
        "tgllp",
        "-options",
        options(&program),
    ]);
    compile.env("IGC_ShaderDumpEnable", "1").env("IGC_DumpToCustomDir", folder.path());
    compile.current_dir(&folder).assert().success();

    let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let listings = files.filter(|file| file.extension().is_some_and(|ending| ending == "asm"));
    let listings: Vec<_> = listings.map(|file| fs::read_to_string(file).unwrap()).collect();
    let named = |start: &str| {
        let start = format!("//.kernel {start}");
        listings.iter().filter(move |listing| listing.starts_with(&start))
    };
    assert!(
        named("project_many").count() >= 5 && named("project_many").all(|it| it.contains("dp4a"))
    );
    assert!(named("step").filter(|listing| listing.contains("dp4a")).count() >= 5);
    for listing in &listings {
        let spills = ["//.spill size", "//.private memory"].iter().any(|it| listing.contains(it));
        assert!(!spills, "{} spills", listing.lines().next().unwrap());
    }
}
