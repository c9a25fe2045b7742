//! From what a driver reports to the paths that its device gets.

use mica::backend::opencl::{Architecture, Hardware, Lanes, Limits, Pace, Report};

use super::*;

fn judged(report: Report) -> (Architecture, String) {
    let hardware = Hardware::of(&report);
    let limits = Limits { hardware, ..Limits::of_target("portable").unwrap() };
    let paths: Vec<_> = Path::all_for(&limits).map(|path| path.to_string()).collect();
    (hardware.architecture, paths.join(" "))
}

#[test]
fn amd_generations_are_told_apart_by_their_instruction_sets() {
    use Architecture::{Cdna, Gcn, Rdna};
    for (name, architecture, paths) in [
        ("Ellesmere", Gcn, "subgroup portable"),
        ("gfx803", Gcn, "subgroup portable"),
        ("gfx906:sramecc+:xnack-", Gcn, "dot subgroup portable"),
        ("gfx90c", Gcn, "subgroup portable"),
        ("gfx90a:xnack-", Cdna, "dot subgroup portable"),
        ("gfx942", Cdna, "dot subgroup portable"),
        ("gfx1010", Rdna(1), "subgroup portable"),
        ("gfx1012", Rdna(1), "dot subgroup portable"),
        ("gfx1035", Rdna(2), "dot subgroup portable"),
        ("gfx1151", Rdna(3), "RDNA3 dot subgroup portable"),
        ("gfx1201", Rdna(4), "RDNA4 dot subgroup portable"),
    ] {
        let report =
            Report { name, extensions: "cl_amd_device_attribute_query", ..Report::default() };
        assert_eq!(judged(report), (architecture, paths.into()), "{name}");
    }
}

#[test]
fn amd_in_a_name_gains_nothing_and_rusticl_is_portable() {
    let name = "AMD Radeon RX 7900 XTX (radeonsi, navi31, LLVM 19.1.7)";
    let card = Report { name, vendor: 0x1002, version: "OpenCL 3.0", ..Report::default() };
    assert_eq!(judged(card), (Architecture::Other, "portable".into()));

    let extensions = "cl_khr_subgroups cl_khr_subgroup_shuffle cl_khr_integer_dot_product";
    let capable = Report { extensions, ..card };
    assert_eq!(judged(capable).1, "dot subgroup portable");
    assert_eq!(Hardware::of(&capable).lanes, Lanes::Khronos);
    let rusticl = Report { platform: "rusticl", ..capable };
    assert_eq!(judged(rusticl), (Architecture::Rusticl, "portable".into()));
}

#[test]
fn intel_gets_its_narrowest_subgroups_and_older_nvidia_its_dot_product() {
    let extensions = "cl_intel_subgroups";
    let intel =
        Report { vendor: 0x8086, extensions, subgroup_widths: &[16, 32], ..Report::default() };
    assert_eq!(judged(intel), (Architecture::Intel, "subgroup portable".into()));
    assert_eq!(Hardware::of(&intel).subgroup_width, 16);
    assert_eq!(judged(Report { has_dp4a: true, ..intel }).1, "dot subgroup portable");

    let nvidia =
        |capability| judged(Report { capability: Some(capability), ..Report::default() }).1;
    assert_eq!(nvidia(61), "dot subgroup portable");
    assert_eq!(nvidia(120), "Ampere Turing dot subgroup portable");
}

#[test]
fn a_slow_device_takes_fewer_rows_as_the_context_grows() {
    let pace = Pace { row_seconds: 2e-3, key_seconds: 1e-7 };
    assert_eq!([0, 10_000, 100_000].map(|depth| pace.rows(depth)), [125, 125, 25]);
}
