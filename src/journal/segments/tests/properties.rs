//! What a reader gives from files that are damaged in any way.

use std::fs;

use ac_protocol::job::Event;

use super::{FILE_HEADER, JournalError, Reader, bases, path, write};
use crate::fuzz;

/// Where a header names its oldest reader. No checksum covers that, so damage can look like a newer format.
const OLDEST_READER: std::ops::Range<usize> = 6..8;

#[test]
fn damage_costs_the_rest_of_its_file_as_a_marked_gap_and_alters_no_byte() {
    fuzz::run(300, |fuzzer| {
        let most = fuzzer.pick(&[2, 40, 3000]);
        let chunks: Vec<_> = (0..=fuzzer.below(12)).map(|_| fuzzer.bytes(most)).collect();
        let (dir, ends) = write(&chunks, (30 + fuzzer.below(most * 8)) as u64);
        let (starts, limit) = (bases(dir.path()).unwrap(), ends[ends.len() - 1]);

        let base = fuzzer.pick(&starts);
        let file = path(dir.path(), base);
        let sound = fs::read(&file).unwrap();
        let mut damaged = sound.clone();
        match fuzzer.below(8) {
            0 => damaged.clear(),
            // As a power cut leaves a file whose length reached the disk and whose data did not.
            1 => damaged[fuzzer.below(sound.len())..].fill(0),
            _ => fuzzer.mutate(&mut damaged),
        }
        fs::write(&file, &damaged).unwrap();
        let header = FILE_HEADER as usize;
        let alike = sound.iter().zip(&damaged).skip(header).take_while(|(a, b)| a == b).count();
        let next_file = starts.iter().copied().find(|&start| start > base).unwrap_or(limit);
        let lost_from = ends.iter().copied().filter(|&end| end <= base + alike as u64).max();
        let lost = lost_from.unwrap_or(0)..next_file;

        let (reader, mut offset) = (Reader::new(dir.path().into()), 0);
        while offset < limit {
            let batch = match reader.read(offset, limit, 1 + fuzzer.below(most * 4)) {
                Err(JournalError::Format { .. }) => {
                    assert_ne!(damaged[OLDEST_READER], sound[OLDEST_READER]);
                    return;
                }
                batch => batch.unwrap(),
            };
            if offset == lost.start && !lost.is_empty() {
                let kinds: Vec<_> = batch.events.iter().map(|event| event.kind.as_str()).collect();
                assert_eq!((kinds, batch.end), (vec![Event::GAP], lost.end));
            } else {
                let first = ends.partition_point(|&end| end <= offset);
                let written = &chunks[first..first + batch.events.len()];
                assert!(batch.events == Vec::from_iter(written.iter().cloned().map(Event::stdout)));
                assert_eq!(batch.end, ends[first + written.len() - 1]);
            }
            offset = batch.end;
        }
        let end = if next_file == limit { lost.start } else { limit };
        assert_eq!(reader.find_end().unwrap(), end);
    });
}
