use super::formats::Format;
use super::*;

#[test]
fn the_seeds_pass() {
    seeds().iter().for_each(|seed| run(seed));
    crate::fuzz::run_mutations(run, &seeds(), 100);
}

#[test]
fn every_format_is_there_and_repairing_what_is_sound_changes_nothing() {
    let mut seen = std::collections::BTreeSet::new();
    for (path, bytes) in FIXTURES.iter().flat_map(|fixture| &fixture.files) {
        let format = Format::of(path);
        seen.insert(format);
        for part in format.parts(bytes) {
            let mut repaired = bytes[part.clone()].to_vec();
            format.repair(&mut repaired);
            assert!(repaired == bytes[part.clone()], "{part:?} of {path:?}");
        }
    }
    assert_eq!(seen.len(), 6);
}
