#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    polyblas_fuzz::laws::op_line(text);
});
