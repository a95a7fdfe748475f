//! No datagram, piece or head makes its receiver panic, or hold more than its limit.
#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| procworker::fuzz::network(script));
