//! The first byte chooses a width, and the rest is a formula: in a line, and then displayed.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [width, formula @ ..] = bytes {
        let (formula, width) = (String::from_utf8_lossy(formula), usize::from(width % 80) + 1);
        let text = format!("\\({formula}\\)\n\n$$\n{formula}\n$$");
        mica_fuzz::streams_to_the_same_safe_rows_within_the_width(&text, text.len(), width);
    }
});
