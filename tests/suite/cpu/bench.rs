//! `mica bench` and `MICA_SIMD`, through the binary.

use assert_cmd::assert::Assert;
use serde_json::Value;

use crate::support::{Home, tiny_granite_gguf};

fn bench(instructions: &str, arguments: &str) -> Assert {
    let home = Home::new();
    let mut mica = home.mica();
    mica.env("MICA_SIMD", instructions).args(["bench", "--device", "cpu", "--threads", "2", "-m"]);
    mica.arg(tiny_granite_gguf()).args(arguments.split(' ')).assert()
}

#[test]
fn it_reports_rates_steps_and_agreement() {
    let run = bench("Portable", "-p 40 -n 3 --depth 5 --rows 2 -r 2 --steps --check --output json");
    let report: Value = serde_json::from_slice(&run.success().get_output().stdout).unwrap();
    assert_eq!(report["device"], "CPU (portable, 2 threads)");
    for phase in ["prefill", "decode"] {
        assert!(report[format!("{phase}_tps")].as_f64().unwrap() > 0.0);
        let steps = report[format!("{phase}_steps")].as_array().unwrap();
        let names: Vec<_> = steps.iter().map(|step| step["name"].as_str().unwrap()).collect();
        assert_eq!(
            names.join(", "),
            "embed, qkv, attend, attention out, gate and up, down, logits, all"
        );
        let shares: f64 = steps[..7].iter().map(|step| step["share"].as_f64().unwrap()).sum();
        assert!((shares - 1.0).abs() < 1e-9);
        for (rate, share) in [("gb_per_s", "bandwidth_share"), ("gop_per_s", "arithmetic_share")] {
            let [rate, share, peak] =
                [&steps[7][rate], &steps[7][share], &report[format!("peak_{rate}")]]
                    .map(|figure| figure.as_f64().unwrap());
            assert!(rate > 0.0 && (share * peak / rate - 1.0).abs() < 1e-9);
        }
    }
    for (stage, rows) in report["check"].as_array().unwrap().iter().zip([1, 4, 10]) {
        assert_eq!((&stage["relative_error"], &stage["same_top"]), (&0.0.into(), &rows.into()));
    }
}

#[test]
fn it_skips_a_phase_of_no_tokens() {
    let run = bench("", "-p 0 -n 2").success();
    let text = String::from_utf8_lossy(&run.get_output().stdout);
    assert!(text.contains("decode") && !text.contains("prefill"), "{text}");
}

#[test]
fn it_refuses_what_cannot_run_and_says_why() {
    for (instructions, arguments, status, cause) in [
        ("", "-p 4000000000", 2, "4000000000 positions"),
        ("", "-n 1 --rows 600", 2, "at most 512"),
        ("", "-r 0", 2, "--repeats"),
        ("mmx", "-p 1 -n 1", 1, "MICA_SIMD is \"mmx\""),
    ] {
        let run = bench(instructions, arguments).code(status);
        let message = String::from_utf8_lossy(&run.get_output().stderr);
        assert!(message.contains(cause), "{message}");
    }
}
