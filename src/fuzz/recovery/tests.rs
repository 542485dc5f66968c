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

fn first_file(format: Format) -> u8 {
    FIXTURES[0].files.iter().position(|(path, _)| Format::of(path) == format).unwrap() as u8
}

/// Flips bits in each of the first batches of a segment, and looks at and cuts at the offsets around them.
fn flip_in_headers(position: u16, bits: u8) {
    for (part, place) in (0..4).flat_map(|part| (0..5).map(move |step| (part, part * 4 + step))) {
        run(&[&[0, 0, place][..], &damage::flip(first_file(Format::Segment), part, position, bits)].concat());
    }
}

#[test]
fn a_batch_with_a_damaged_offset_is_not_served() {
    flip_in_headers(7, 2);
}

#[test]
fn a_batch_with_a_damaged_last_offset_is_not_skipped() {
    flip_in_headers(26, 2);
}
