//! Reads an input as edits to files.
//!
//! An edit is its kind, a file, one of that file's checksummed parts, a position in that, and some bytes.

use bytes::Buf;

use super::Promise;
use super::fixture::Files;
use super::formats::Format;
use crate::runtime::BLOCK;

const FLIP: u8 = 0;
const OVERWRITE: u8 = 1;
const INSERT: u8 = 2;
const DELETE: u8 = 3;
const CUT: u8 = 4;
const REMOVE: u8 = 5;
const REPLACE: u8 = 6;
/// Gives a block the contents of one in any file, or zeros.
const MISDIRECT: u8 = 7;

pub fn flip(file: u8, part: u8, position: u16, bits: u8) -> Vec<u8> {
    [&[FLIP, file, part][..], &position.to_be_bytes(), &[0, bits]].concat()
}

struct Edit<'a> {
    kind: u8,
    file: usize,
    part: usize,
    position: usize,
    /// Never empty.
    bytes: &'a [u8],
}

impl<'a> Edit<'a> {
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        let &[kind, file, part] = input.split_off(..3)? else { return None };
        let (position, len) = (input.try_get_u16().ok()?.into(), usize::from(input.try_get_u8().ok()? % 16) + 1);
        Some(Self { kind: kind % 8, file: file.into(), part: part.into(), position, bytes: input.split_off(..len)? })
    }
}

pub fn apply(sound: &Files, mut input: &[u8], repair: bool) -> (Files, Promise) {
    let mut files: Vec<_> = sound.iter().map(|(_, bytes)| Some(bytes.clone())).collect();
    let mut promise = Promise::All;
    for edit in std::iter::from_fn(|| Edit::take(&mut input)).take(8) {
        let ((path, original), slot) = (&sound[edit.file % sound.len()], &mut files[edit.file % sound.len()]);
        let Some(file) = slot else { continue };
        let format = Format::of(path);
        promise = promise.min(match format {
            _ if repair => Promise::Survival,
            Format::Segment if file != original => Promise::SomeOffsets,
            Format::Journal => Promise::SomePast,
            Format::Index | Format::Other => Promise::All,
            Format::Segment | Format::Checkpoint | Format::Layout => Promise::AllOrAnError,
        });
        let parts = format.parts(original);
        let part = parts.get(edit.part % parts.len().max(1)).cloned().unwrap_or_default();
        let part = part.start.min(file.len())..part.end.min(file.len());
        let (at, other) = (edit.position % part.len().max(1), &sound[usize::from(edit.bytes[0]) % sound.len()].1);
        match edit.kind {
            CUT => file.truncate(part.start + at),
            REMOVE => *slot = None,
            REPLACE => file.clone_from(other),
            MISDIRECT => {
                let source = other.chunks(BLOCK).nth(edit.bytes.len() - 1).unwrap_or(&[0; BLOCK]);
                file[(part.start + at) / BLOCK * BLOCK..].iter_mut().zip(source).for_each(|(old, new)| *old = *new);
            }
            _ => {
                let mut bytes = file[part.clone()].to_vec();
                change(&mut bytes, at, &edit);
                if repair {
                    format.repair(&mut bytes);
                }
                // Rounds stay at the start of their blocks.
                let end = if format == Format::Journal { part.start + bytes.len() } else { part.end };
                file.splice(part.start..end.min(file.len()), bytes);
            }
        }
    }
    (sound.iter().zip(files).filter_map(|((path, _), bytes)| Some((path.clone(), bytes?))).collect(), promise)
}

fn change(part: &mut Vec<u8>, at: usize, edit: &Edit) {
    let range = at..part.len().min(at + edit.bytes.len());
    match edit.kind {
        OVERWRITE => part[range].iter_mut().zip(edit.bytes).for_each(|(old, new)| *old = *new),
        // In place of one byte, which lets a varint grow.
        INSERT => drop(part.splice(at..range.end.min(at + 1), edit.bytes.iter().copied())),
        DELETE => drop(part.drain(range)),
        _ => part[range].iter_mut().zip(edit.bytes).for_each(|(old, bits)| *old ^= bits),
    }
}
