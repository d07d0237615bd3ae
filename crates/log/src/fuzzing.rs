//! Fuzz targets for this crate's parsers.

use std::convert::Infallible;

use ac_fuzz::Target;
use ac_protocol::job::Event;
use bytes::Bytes;

use crate::{encode, read};

const BUDGET: usize = 16;

pub fn targets() -> Vec<Target> {
    let log = encode(0, &[Event::stdout("one\n"), Event::stdout(""), Event::stderr("two")]);
    vec![Target::bytes("log-records", &[log], records)]
}

/// A reader always gets on, and only gives events that stand in the log.
fn records(log: &[u8]) {
    let source = |at: u64, len: u64| {
        Ok::<_, Infallible>(Bytes::copy_from_slice(
            &log[log.len().min(at as usize)..][..len as usize],
        ))
    };
    let (mut offset, limit) = (0, log.len() as u64);
    while offset < limit {
        let Ok(batch) = read(0, offset, limit, BUDGET, source);
        assert!(offset < batch.end && batch.end <= limit);
        if batch.loss.is_none() {
            assert_eq!(encode(offset, &batch.events), log[offset as usize..batch.end as usize]);
        }
        offset = batch.end;
    }
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
