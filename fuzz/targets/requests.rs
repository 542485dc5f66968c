#![no_main]

use corelane::fuzz::{requests, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(requests::seeds), |input: &[u8]| requests::run(input));
