mod properties;

use std::{
    fs,
    path::{Path, PathBuf},
};

use ac_protocol::{job::Event, limits::MAX_EVENT_BYTES};
use tempfile::TempDir;

use crate::{
    HEADER_BYTES, LogError, LogFile, Loss,
    segments::{self, Reader, Writer, trim},
};

fn path(dir: &Path, base: u64) -> PathBuf {
    segments::file(dir, base).path().to_owned()
}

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
        output.extend(batch.loss.map(|_| b'_'));
        output.extend(batch.events.iter().flat_map(|event| event.data.iter()));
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
        file.set_len(HEADER_BYTES + cut).unwrap();
        assert_eq!(Reader::new(dir.path().into()).find_end().unwrap(), ends[0]);
        assert_eq!(replay(&dir, 0, ends[1], 100), b"one_");
    }
}

#[test]
fn damage_costs_only_its_record() {
    let (dir, ends) = letters("abcdef");
    let file = fs::File::options().write(true).open(path(dir.path(), ends[1])).unwrap();
    ac_os::files::write_at(&file, b"X", HEADER_BYTES + 15).unwrap();
    assert_eq!(replay(&dir, 0, ends[5], 100), b"ab_def");
}

#[test]
fn an_offset_inside_a_record_is_told_from_damage() {
    let (dir, ends) = letters("abcd");
    for offset in 1..ends[0] {
        let batch = Reader::new(dir.path().into()).read(offset, ends[3], 100).unwrap();
        assert_eq!((batch.loss, batch.end), (Some(Loss::BadOffset), ends[0]));
    }
}

#[test]
fn a_file_that_is_written_at_offsets_has_the_bytes_of_a_segment() {
    let (dir, ends) = write(&[b"one".into(), b"two".into()], 1 << 20);
    let file = LogFile::new(dir.path().join("whole"), 0);
    assert_eq!(file.write(0, &[Event::stdout("one"), Event::stdout("own")]).unwrap(), ends[1]);
    assert_eq!(file.write(ends[0], &[Event::stdout("two")]).unwrap(), ends[1]);
    assert_eq!(fs::read(file.path()).unwrap(), fs::read(path(dir.path(), 0)).unwrap());
}

#[test]
fn reading_goes_on_after_megabytes_of_damage() {
    let (dir, ends) = write(&vec![vec![b'x'; MAX_EVENT_BYTES]; 50], u64::MAX);
    let file = fs::File::options().write(true).open(path(dir.path(), 0)).unwrap();
    let zeros = vec![0; (ends[40] - ends[0]) as usize];
    ac_os::files::write_at(&file, &zeros, HEADER_BYTES + ends[0]).unwrap();
    let batch = Reader::new(dir.path().into()).read(ends[0], ends[49], 100).unwrap();
    assert_eq!((batch.loss, batch.end), (Some(Loss::Damaged), ends[40]));
}

#[test]
fn no_single_byte_of_a_header_costs_a_record() {
    let (dir, ends) = letters("a");
    let sound = fs::read(path(dir.path(), 0)).unwrap();
    for index in 0..HEADER_BYTES as usize {
        let mut damaged = sound.clone();
        damaged[index] ^= 0xff;
        fs::write(path(dir.path(), 0), damaged).unwrap();
        assert_eq!(replay(&dir, 0, ends[0], 100), b"a");
    }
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
    ac_os::files::write_at(&file, &[9, 0, 1, 0], 4).unwrap();
    assert_eq!(replay(&dir, 0, ends[0], 100), b"a");
    ac_os::files::write_at(&file, &[9, 0, 9, 0], 4).unwrap();
    let refusal = Reader::new(dir.path().into()).read(0, ends[0], 100);
    assert!(matches!(refusal, Err(LogError::TooNew { .. })));
}
