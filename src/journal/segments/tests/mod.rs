mod properties;

use ac_protocol::job::Event;
use tempfile::TempDir;

use super::*;
use crate::journal::JournalError;

/// Writes the chunks as standard output, and gives the offset after each.
fn write(chunks: &[Vec<u8>], segment_bytes: u64) -> (TempDir, Vec<u64>) {
    let dir = TempDir::new().unwrap();
    let mut writer = Writer::create(dir.path().into(), segment_bytes).unwrap();
    let mut append = |chunk: &Vec<u8>| {
        writer.make_room().unwrap();
        writer.append(Event::STDOUT, chunk).unwrap();
        writer.end()
    };
    let ends = chunks.iter().map(&mut append).collect();
    (dir, ends)
}

/// The stream as text, with `_` for each gap.
fn replay(dir: &TempDir, mut offset: u64, limit: u64, budget: usize) -> Vec<u8> {
    let mut output = Vec::new();
    while offset < limit {
        let batch = Reader::new(dir.path().into()).read(offset, limit, budget).unwrap();
        assert!(batch.end > offset && batch.end <= limit);
        for event in batch.events {
            output.extend(if event.kind.as_str() == Event::GAP { b"_" } else { &*event.data });
        }
        offset = batch.end;
    }
    output
}

/// One record for each letter, two to a file.
fn letters(text: &str) -> (TempDir, Vec<u64>) {
    write(&text.bytes().map(|letter| vec![letter]).collect::<Vec<_>>(), 32)
}

#[test]
fn any_chunking_and_budget_replays_the_same_bytes() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let longest = [1, 100, MAX_EVENT_BYTES][random.usize(..3)];
        let chunks: Vec<_> =
            (0..30).map(|_| vec![random.u8(..); random.usize(1..=longest)]).collect();
        let (dir, ends) = write(&chunks, random.u64(1..200_000));
        let skipped = random.usize(..29);
        let replayed = replay(&dir, ends[skipped], ends[29], random.usize(1..300_000));
        assert!(replayed == chunks[skipped + 1..].concat());
    }
}

#[test]
fn a_last_record_cut_anywhere_leaves_the_earlier_ones_whole() {
    let (dir, ends) = write(&[b"one".into(), b"two".into()], 1 << 20);
    let file = fs::File::options().write(true).open(path(dir.path(), 0)).unwrap();
    for cut in (ends[0]..ends[1]).rev() {
        file.set_len(FILE_HEADER + cut).unwrap();
        assert_eq!(Reader::new(dir.path().into()).find_end().unwrap(), ends[0]);
        assert_eq!(replay(&dir, 0, ends[1], 100), b"one_");
    }
}

#[test]
fn damage_is_a_gap_up_to_the_next_file() {
    let (dir, ends) = letters("abcdef");
    let file = fs::File::options().write(true).open(path(dir.path(), ends[1])).unwrap();
    crate::os::files::write_at(&file, b"X", FILE_HEADER + 15).unwrap();
    assert_eq!(replay(&dir, 0, ends[5], 100), b"ab_ef");
}

#[test]
fn an_offset_inside_a_record_is_a_gap_and_not_garbage() {
    let (dir, ends) = letters("abcd");
    assert_eq!(replay(&dir, 3, ends[3], 100), b"_cd");
}

#[test]
fn trimming_keeps_every_record_from_the_offset_on() {
    let (dir, ends) = letters("abcdef");
    trim(dir.path(), ends[2]).unwrap();
    assert_eq!(replay(&dir, 0, ends[5], 100), b"_cdef");
    trim(dir.path(), u64::MAX).unwrap();
    assert_eq!(replay(&dir, 0, ends[5], 100), b"_ef");
}

#[test]
fn a_newer_format_is_refused_unless_it_says_that_we_can_read_it() {
    let (dir, ends) = letters("a");
    let file = fs::File::options().write(true).open(path(dir.path(), 0)).unwrap();
    crate::os::files::write_at(&file, &[9, 0, 1, 0], 4).unwrap();
    assert_eq!(replay(&dir, 0, ends[0], 100), b"a");
    crate::os::files::write_at(&file, &[9, 0, 9, 0], 4).unwrap();
    let refusal = Reader::new(dir.path().into()).read(0, ends[0], 100);
    assert!(matches!(refusal, Err(JournalError::Format { .. })));
}
