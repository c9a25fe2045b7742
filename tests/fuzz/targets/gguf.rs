//! The bytes are a GGUF file. It may be refused, but only with an error.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(mica::model::check_gguf(bytes)));
