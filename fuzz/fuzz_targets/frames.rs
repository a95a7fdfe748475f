//! No chunks and no stray writes of a worker's make its caller panic or loop.
#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| procworker::fuzz::frames(script));
