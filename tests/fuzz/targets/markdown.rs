//! The first two bytes choose a width and the size of a chunk, and the rest is markdown.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [width, step, text @ ..] = bytes {
        let (step, width) = (usize::from(step % 32) + 1, usize::from(width % 80) + 1);
        let text = String::from_utf8_lossy(text);
        mica_fuzz::streams_to_the_same_safe_rows_within_the_width(&text, step, width);
    }
});
