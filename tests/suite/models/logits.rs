//! Logits against transformers in float32; `tests/reference` makes the data.

use std::path::PathBuf;
use std::sync::Arc;

use mica::backend::{self, Backend, Device, PAGE_POSITIONS, Span};
use mica::model::Plan;
use mica::quant::Quant;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Scratch, merged, reference};
use crate::support::files::{Tensor, gguf, safetensors};
use crate::support::{Noise, real_model, skip};

const SMOLLM: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const GRANITE: &str = "ibm-granite/granite-3.3-2b-instruct";
const GRANITE_MOE: &str = "ibm-granite/granite-3.1-1b-a400m-instruct";
/// What keys and values in f16 can cost. Arithmetic in bf16 costs more, even on average.
const TOLERANCE: f32 = 0.04;

#[derive(Clone, Deserialize)]
struct Case {
    name: String,
    #[serde(default)]
    settings: Value,
    #[serde(default)]
    tensors: Vec<Described>,
    ids: Vec<u32>,
    logits: Vec<Position>,
}

#[derive(Clone, Deserialize)]
struct Position {
    top: Vec<(usize, f32)>,
    lse: f32,
}

#[derive(Clone, Deserialize)]
struct Described {
    name: String,
    shape: Vec<usize>,
    #[serde(flatten)]
    contents: Contents,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Contents {
    /// A centre and a spread.
    Range([f32; 2]),
    /// The least, and how many values there are from it on.
    Bytes([u16; 2]),
    Values(Vec<f32>),
}

impl Described {
    fn draw(&self) -> Tensor {
        let Self { name, shape, contents } = self;
        let (mut noise, count) = (Noise::named(name), shape.iter().product());
        // These hold the values exactly, and a mix makes steps split and formats widen.
        let kind = match name {
            _ if shape.len() == 1 => "F32",
            _ if name.contains("1.attn_v") || name.contains("1.ffn_up") => "F16",
            _ => "BF16",
        };
        match *contents {
            Contents::Values(ref values) => Tensor::floats(name, shape, kind, values),
            Contents::Range([centre, spread]) => {
                Tensor::floats(name, shape, kind, &noise.values(count, centre, spread))
            }
            Contents::Bytes([least, choices]) => {
                let bytes = (0..count).map(|_| (least + u16::from(noise.byte()) % choices) as u8);
                let (name, shape) = (name.clone(), shape.clone());
                Tensor { name, shape, kind: "U8".into(), bytes: bytes.collect() }
            }
        }
    }
}

impl Case {
    fn is_gguf(&self) -> bool {
        self.name.ends_with(".gguf")
    }

    fn write(&self, scratch: &Scratch) -> PathBuf {
        let tensors: Vec<_> = self.tensors.iter().map(Described::draw).collect();
        if self.is_gguf() {
            return scratch.write(&self.name, gguf(&self.settings, &tensors));
        }
        scratch.write("config.json", self.settings.to_string());
        scratch.write("model.safetensors", safetensors(&tensors))
    }

    fn plan(&self, quant: Quant) -> Arc<Plan> {
        let scratch = Scratch::new();
        scratch.load(&self.write(&scratch), quant).unwrap().plan
    }

    /// The furthest that a listed logit, or a log-sum-exp, is from the reference.
    fn error(&self, backend: &mut dyn Backend, batch: usize) -> f32 {
        let pages: Vec<u32> = (0..self.ids.len().div_ceil(PAGE_POSITIONS) as u32).collect();
        backend.reserve_pages(pages.len()).unwrap();
        let mut errors = Vec::new();
        for (index, tokens) in self.ids.chunks(batch).enumerate() {
            let (start, outputs) = (index * batch, tokens.len());
            let pages = &pages[..(start + outputs).div_ceil(PAGE_POSITIONS)];
            backend.forward(&[Span { tokens, start, pages, outputs }]).unwrap();
            let logits = backend.logits().unwrap();
            for (row, right) in logits.chunks(logits.len() / outputs).zip(&self.logits[start..]) {
                let lse = row.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
                errors.push(lse as f32 - right.lse);
                errors.extend(right.top.iter().map(|&(id, logit)| row[id] - logit));
            }
        }
        errors.into_iter().map(f32::abs).max_by(f32::total_cmp).unwrap()
    }

    /// By prefill and by decode.
    fn check(&self, plan: &Arc<Plan>, device: Device) {
        let mut backend = open(plan, device);
        // Rounding the input of 4-bit experts to 8 bits is the back ends' own, coarser, error.
        let tolerance = if self.name.ends_with("mxfp4") { 5.0 * TOLERANCE } else { TOLERANCE };
        for batch in [self.ids.len(), 1] {
            let error = self.error(&mut *backend, batch);
            println!("{}, {device}, batch {batch}: {error}", self.name);
            assert!(error < tolerance, "{} is off by {error} with batch {batch}", self.name);
        }
    }
}

pub fn open(plan: &Arc<Plan>, device: Device) -> Box<dyn Backend> {
    backend::open(
        plan,
        &backend::Settings { device, threads: 0, gpu_memory: 0, cpu_tensors: String::new() },
    )
    .unwrap()
    .backend
}

/// Without an OpenCL device, the test is skipped.
pub fn opencl() -> Option<Device> {
    let device = Device::OpenCl(None);
    device.find().map(|_| device).map_err(|error| skip(&error.to_string())).ok()
}

fn families() -> Vec<Case> {
    reference("families.jsonl")
}

fn family(name: &str) -> Case {
    families().into_iter().find(|case| case.name == name).unwrap()
}

fn check_real(name: &str, device: Device) {
    let Some(folder) = real_model(name) else { return };
    let case = reference::<Case>("real.jsonl").into_iter().find(|case| case.name == name);
    case.unwrap().check(&Scratch::new().load(&folder, Quant::None).unwrap().plan, device);
}

#[test]
fn every_family_on_the_cpu() {
    for case in families() {
        case.check(&case.plan(Quant::None), Device::Cpu);
    }
}

#[test]
fn smollm_on_the_cpu() {
    check_real(SMOLLM, Device::Cpu);
}

#[test]
#[ignore = "it needs 8 GB of models"]
fn granites_on_the_cpu() {
    check_real(GRANITE_MOE, Device::Cpu);
    check_real(GRANITE, Device::Cpu);
}

/// Each plan costs a build of its kernels, and these three have every kind of step between them.
#[test]
fn three_families_through_opencl() {
    let Some(device) = opencl() else { return };
    for case in ["granite", "qwen3-moe", "gpt-oss-mxfp4"].map(family) {
        case.check(&case.plan(Quant::None), device);
    }
}

/// A GGUF gives the same steps as its safetensors.
#[test]
#[ignore = "it builds ten programs"]
fn every_family_through_opencl() {
    let Some(device) = opencl() else { return };
    for case in families().iter().filter(|case| !case.is_gguf()) {
        case.check(&case.plan(Quant::None), device);
    }
}

#[test]
fn smollm_through_opencl() {
    let Some(device) = opencl() else { return };
    check_real(SMOLLM, device);
}

#[test]
#[ignore = "it needs 8 GB of models"]
fn granites_through_opencl() {
    let Some(device) = opencl() else { return };
    check_real(GRANITE_MOE, device);
    check_real(GRANITE, device);
}

#[test]
fn dropping_any_one_term_shows() {
    let settings = [
        ("granite", "embedding_multiplier"),
        ("granite", "attention_multiplier"),
        ("granite", "residual_multiplier"),
        ("granite", "logits_scaling"),
        ("granite", "rope_theta"),
        ("llama3", "rope_scaling"),
        ("qwen2", "rope_scaling"),
        ("qwen2", "use_sliding_window"),
        ("mistral", "sliding_window"),
        ("gpt-oss", "sliding_window"),
    ];
    let mut spoiled = Vec::new();
    for (name, key) in settings {
        let case = family(name);
        spoiled.push((
            key.into(),
            Case { settings: merged(case.settings, json!({key: null})), ..case },
        ));
    }
    let case = family("gpt-oss");
    for (index, tensor) in case.tensors.iter().enumerate() {
        if tensor.name.contains(".0.")
            && ["bias", "sinks"].iter().any(|end| tensor.name.ends_with(end))
        {
            let mut case = case.clone();
            case.tensors[index].contents = Contents::Range([0.0; 2]);
            spoiled.push((tensor.name.clone(), case));
        }
    }
    for (term, case) in spoiled {
        let error = error_at(&case, Quant::None);
        assert!(error > 2.0 * TOLERANCE, "{} without {term} is off by only {error}", case.name);
    }
}

/// How far the logits are from the reference with weights converted to `quant`.
fn error_at(case: &Case, quant: Quant) -> f32 {
    case.error(&mut *open(&case.plan(quant), Device::Cpu), case.ids.len())
}

#[test]
fn quantised_weights_stay_near() {
    for case in families().iter().filter(|case| !case.is_gguf()) {
        let [q8, q4] = [Quant::Q8, Quant::Q4].map(|quant| error_at(case, quant));
        println!("{}: {q8} at q8, {q4} at q4", case.name);
        assert!(q8 < q4 && q4 < 2.0, "{} is off by {q8} at q8 and {q4} at q4", case.name);
    }
}

/// Some inputs of every matrix become 32 times larger and their weights as much smaller. That is
/// the same model, but plain rounding would lose those weights.
#[test]
fn q4_bears_inputs_that_stand_out() {
    let mut case = family("llama");
    let plain = error_at(&case, Quant::Q4);
    for tensor in case.tensors.iter_mut().filter(|tensor| tensor.name.contains("layers")) {
        let Contents::Range([centre, spread]) = tensor.contents else { unreachable!() };
        let is = |names: &[&str]| names.iter().any(|name| tensor.name.contains(name));
        let columns = tensor.shape.get(1).copied().unwrap_or(1);
        let mut values =
            Noise::named(&tensor.name).values(tensor.shape[0] * columns, centre, spread);
        for (index, value) in values.iter_mut().enumerate() {
            let (row, column) = (index / columns, index % columns);
            // Among the values it is lane 3 of the second head, which the last three queries read.
            if (is(&["layernorm", "up_proj"]) && row % 16 == 3) || (is(&["v_proj"]) && row == 19) {
                *value *= 32.0;
            }
            if column % 16 == 3 && (column >= 48 || !is(&["o_proj"])) {
                *value /= 32.0;
            }
        }
        tensor.contents = Contents::Values(values);
    }
    assert!(error_at(&case, Quant::None) < TOLERANCE);
    let error = error_at(&case, Quant::Q4);
    println!("{error} against {plain}");
    assert!(error < 2.0 * plain, "off by {error}, against {plain} with no such inputs");
}
