//! What the targets of `make fuzz` do. Each has `run`, which panics on a finding, and `seeds`, its first inputs.

pub mod batches;
pub mod recovery;
pub mod requests;
pub mod settings;

use crate::record::allocations::allocated_by;

/// Writes the seeds to the directory that `CORELANE_FUZZ_CORPUS` names, if it is set.
pub fn write_seeds(seeds: fn() -> Vec<Vec<u8>>) {
    let Some(corpus) = std::env::var_os("CORELANE_FUZZ_CORPUS").map(std::path::PathBuf::from) else { return };
    for (number, seed) in seeds().into_iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus can be written");
    }
}

/// Stands in for libFuzzer's `-malloc_limit_mb`, which does nothing without a sanitizer.
fn allocating_at_most<T>(limit: usize, work: impl FnOnce() -> T) -> T {
    let (result, allocated) = allocated_by(work);
    assert!(allocated <= limit, "it allocated {allocated} bytes, and may take {limit}");
    result
}

/// Runs `count` seeds, each with a few bytes changed, and names every input that fails.
#[cfg(test)]
fn run_mutations(run: fn(&[u8]), seeds: &[Vec<u8>], count: u64) {
    let mutated = |number| {
        let mut rng = fastrand::Rng::with_seed(number);
        let mut input = rng.choice(seeds).unwrap().clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..input.len());
            input[at] = if rng.bool() { rng.u8(..) } else { input[at] ^ 1 << rng.u8(..8) };
        }
        input
    };
    let failed: Vec<_> =
        (0..count).map(mutated).filter(|input| std::panic::catch_unwind(|| run(input)).is_err()).collect();
    assert!(failed.is_empty(), "{failed:?}");
}
