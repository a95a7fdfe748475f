//! Nothing that a worker in a sandbox does makes its caller panic, hang or mix replies up.
#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| procworker::fuzz::gate(script));
