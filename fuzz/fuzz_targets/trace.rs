#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    polyblas_fuzz::laws::trace(bytes);
});
