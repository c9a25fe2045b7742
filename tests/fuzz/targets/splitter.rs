//! The first two bytes choose a dialect and the size of a chunk, and the rest is a reply.

#![no_main]

use mica::chat::Dialect;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [dialect, step, raw @ ..] = bytes {
        let dialect = &Dialect::all()[usize::from(*dialect) % Dialect::all().len()];
        let raw = String::from_utf8_lossy(raw);
        mica_fuzz::chunking_never_matters(dialect, &raw, usize::from(step % 8) + 1);
    }
});
