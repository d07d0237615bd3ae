//! The parts of the specification that a program can check.

use std::collections::{BTreeMap, BTreeSet};

use ac_protocol::{Codec, channel, fetch, limits};

use crate::schema;

const README: &str = include_str!("../../README.md");

fn section(heading: &str) -> impl Iterator<Item = &'static str> {
    let start = format!("## {heading}");
    let lines = README.lines().skip_while(move |&line| line != start).skip(1);
    lines.take_while(|line| !line.starts_with('#'))
}

/// The first two cells of each row in the section's first table, without backticks.
fn rows(heading: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let below_header = section(heading).skip_while(|line| !line.starts_with("| ---")).skip(1);
    below_header.map_while(|line| {
        let mut cells = line.strip_prefix('|')?.split('|').map(|it| it.trim_matches([' ', '`']));
        cells.next().zip(cells.next())
    })
}

fn names(heading: &str) -> BTreeSet<String> {
    rows(heading).map(|(name, _)| name.to_owned()).collect()
}

fn quantity(text: &str) -> usize {
    let (number, unit) = match text.split_once(' ') {
        Some((number, "KiB")) => (number, 1 << 10),
        Some((number, "MiB")) => (number, 1 << 20),
        _ => (text, 1),
    };
    number.parse::<usize>().unwrap() * unit
}

#[test]
fn it_lists_exactly_the_frames_in_the_schema() {
    assert_eq!(names("Frames"), schema::frame_types());
}

#[test]
fn it_lists_exactly_the_error_codes_in_the_schema() {
    assert_eq!(names("Error codes"), schema::error_codes());
}

#[test]
fn it_states_every_limit_as_the_code_has_it() {
    macro_rules! by_name {
        ($($name:ident),*) => {
            BTreeMap::from([$((stringify!($name), limits::$name as usize)),*])
        };
    }
    let actual = by_name![
        MAX_FRAME_BYTES,
        MAX_PIECE_BYTES,
        MAX_EVENT_BYTES,
        MAX_EVENTS_PER_FRAME,
        MAX_BODY_BYTES,
        MAX_PAGE_ENTRIES,
        MAX_OPEN_REQUESTS,
        MAX_OPEN_RELAYS,
        MAX_OPEN_BYTES,
        MAX_GRANTED_NAMES,
        MAX_ID_BYTES,
        MAX_NESTING,
        MISSED_HEARTBEATS
    ];
    let declared = include_str!("../../src/limits.rs").matches("pub const ").count();
    assert_eq!(actual.len(), declared, "a limit is missing from this test");

    let elsewhere = [
        ("MAX_OPEN_CHANNELS", channel::MAX_OPEN_CHANNELS),
        ("MAX_DATA_BYTES", channel::MAX_DATA_BYTES),
        ("MAX_MESSAGE_BYTES", channel::MAX_MESSAGE_BYTES),
        ("STREAM_WINDOW", channel::STREAM_WINDOW),
        ("MAX_FETCH_BYTES", fetch::MAX_FETCH_BYTES as _),
        ("MAX_OPEN_FETCHES", fetch::MAX_OPEN_FETCHES as _),
    ];
    let actual = BTreeMap::from_iter(actual.into_iter().chain(elsewhere));
    let stated = rows("Limits").map(|(name, value)| (name, quantity(value)));
    assert_eq!(stated.collect::<BTreeMap<_, _>>(), actual);
}

#[test]
fn its_examples_are_what_the_codec_writes() {
    let messages: Vec<_> =
        README.lines().filter_map(|line| line.strip_prefix(['→', '←'])).collect();
    assert!(!messages.is_empty());
    for message in messages.into_iter().map(str::trim) {
        let frame = Codec::Json.decode(message.as_bytes()).unwrap();
        assert_eq!(str::from_utf8(&Codec::Json.encode(&frame).unwrap()), Ok(message));
    }
}
