#![no_main]

use corelane::fuzz::{recovery, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(recovery::seeds), |input: &[u8]| recovery::run(input));
