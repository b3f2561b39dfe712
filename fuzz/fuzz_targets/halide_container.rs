//! Any bytes, as the Vulkan kernels of a Halide pipeline, give an error or whole SPIR-V words.
#![no_main]

libfuzzer_sys::fuzz_target!(|source: &[u8]| {
    for program in maar_halide::parse_vulkan_kernels(source).unwrap_or_default() {
        assert!(program.len() >= 20 && program.len() % 4 == 0);
    }
});
