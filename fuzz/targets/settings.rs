#![no_main]

use corelane::fuzz::{settings, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds(settings::seeds), |input: &[u8]| settings::run(input));
