//! The bytes are the start of a GGUF file. It may be refused, but only with an error.

#![no_main]

use mica::model::check_gguf;

/// Room for the weights of the suite's tiny model, so that no mutation is spent on them.
static WEIGHTS: [u8; 400_000] = [0; _];

libfuzzer_sys::fuzz_target!(|header: &[u8]| {
    _ = check_gguf(header);
    _ = check_gguf(&[header, &WEIGHTS].concat());
});
