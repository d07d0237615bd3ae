//! What a reader gives from files that are damaged in any way.

use std::fs;

use ac_protocol::job::Event;

use super::{path, write};
use crate::{
    HEADER_BYTES, LogError, Loss,
    segments::{Reader, bases},
};

/// Where a header names its versions. No checksum covers them, so damage can look like a newer format.
const VERSIONS: std::ops::Range<usize> = 4..8;

#[test]
fn damage_costs_exactly_the_records_that_it_touches_and_alters_no_byte() {
    ac_fuzz::run(300, |fuzzer| {
        let most = fuzzer.pick(&[2, 40, 3000]);
        let chunks: Vec<_> = (0..=fuzzer.below(12)).map(|_| fuzzer.bytes(most)).collect();
        let (dir, ends) = write(&chunks, (30 + fuzzer.below(most * 8)) as u64);
        let starts = bases(dir.path()).unwrap();
        let limit = ends[ends.len() - 1];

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
        let start_of = |index: usize| index.checked_sub(1).map_or(0, |before| ends[before]);
        let next_file = starts.iter().copied().find(|&start| start > base).unwrap_or(limit);
        let is_intact = |index: usize| {
            if !(base..next_file).contains(&start_of(index)) {
                return true;
            }
            let [from, to] =
                [start_of(index), ends[index]].map(|it| (HEADER_BYTES + it - base) as usize);
            damaged.get(from..to) == sound.get(from..to)
        };

        let reader = Reader::new(dir.path().into());
        let mut offset = 0;
        while offset < limit {
            let batch = match reader.read(offset, limit, 1 + fuzzer.below(most * 4)) {
                Err(LogError::TooNew { .. }) => {
                    assert_ne!(damaged[VERSIONS], sound[VERSIONS]);
                    return;
                }
                batch => batch.unwrap(),
            };
            let covered = ends.partition_point(|&end| end <= offset)
                ..ends.partition_point(|&end| end <= batch.end);
            assert!(!covered.is_empty() && batch.end == ends[covered.end - 1]);
            if batch.loss.is_some() {
                assert_eq!(batch.loss, Some(Loss::Damaged));
                assert!(!covered.into_iter().any(is_intact));
            } else {
                assert!(
                    batch.events
                        == Vec::from_iter(chunks[covered].iter().cloned().map(Event::stdout))
                );
            }
            offset = batch.end;
        }
        let last_intact = (0..ends.len()).rfind(|&index| is_intact(index));
        let end = last_intact.map_or(0, |index| ends[index]).max(starts[starts.len() - 1]);
        assert_eq!(reader.find_end().unwrap(), end);
    });
}
