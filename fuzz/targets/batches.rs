#![no_main]

use corelane::fuzz::{batches, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(batches::seeds), |input: &[u8]| batches::run(input));
