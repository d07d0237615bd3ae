//! What holds for any message, and for any traffic through an outbox and an inbox.

use std::{
    collections::HashMap,
    path::Path,
    time::{Duration, Instant},
};

use ac_protocol::{
    Codec, Frame, Inbox, Outbox, Received,
    frame::{Answer, Credit, Part},
    limits::MAX_PIECE_BYTES,
};
use serde_json::Value;

use crate::{frozen, id};

fn vectors() -> Vec<[(Codec, Vec<u8>); 2]> {
    frozen::messages(&Path::new(env!("CARGO_MANIFEST_DIR")).join("vectors/frames.json"))
}

fn assert_round_trips(frame: &Frame) {
    for &codec in Codec::ALL {
        assert_eq!(codec.decode(&codec.encode(frame).unwrap()).as_ref(), Ok(frame), "{codec:?}");
    }
}

#[test]
fn a_damaged_message_is_refused_or_is_a_frame_that_round_trips() {
    let messages = vectors().concat();
    ac_fuzz::run(10_000, |fuzzer| {
        let (codec, mut message) = fuzzer.pick(&messages);
        fuzzer.mutate(&mut message);
        if let Ok(frame) = codec.decode(&message) {
            assert_round_trips(&frame);
        }
    });
}

#[test]
fn what_is_a_frame_in_json_is_the_same_frame_in_messagepack() {
    let parse = |[(_, json), _]: [(Codec, Vec<u8>); 2]| serde_json::from_slice(&json).unwrap();
    let values: Vec<Value> = vectors().into_iter().map(parse).collect();
    ac_fuzz::run(3000, |fuzzer| {
        let mut value = fuzzer.pick(&values);
        fuzzer.mutate_json(&mut value);
        if let Ok(frame) = Codec::Json.decode(value.to_string().as_bytes()) {
            assert_round_trips(&frame);
            let packed = rmp_serde::to_vec(&value).unwrap();
            assert_eq!(Codec::MessagePack.decode(&packed), Ok(frame), "{value}");
        }
    });
}

#[test]
fn a_body_is_its_own_pieces_in_order_however_they_mix_with_others() {
    let names = ["a", "b", "c"].map(id);
    ac_fuzz::run(300, |fuzzer| {
        let (mut inbox, mut outbox) = (Inbox::default(), Outbox::default());
        let mut unfinished = HashMap::<_, Vec<u8>>::new();
        for seq in 1..40 {
            let (name, plugin, data) = (fuzzer.pick(&names), fuzzer.pick(&names), fuzzer.bytes(20));
            let key = (name.clone(), plugin.clone());
            unfinished.entry(key.clone()).or_default().extend(&data);
            let (frame, expected) = if fuzzer.one_in(3) {
                let answer = |body: Vec<u8>| {
                    Frame::Answer(Answer::new(name.clone(), plugin.clone(), body.into()))
                };
                (answer(data), Received::Frame(answer(unfinished.remove(&key).unwrap())))
            } else {
                (Frame::Part(Part::new(seq, name, plugin, data.into())), Received::Handled)
            };
            assert_eq!(inbox.receive(frame, &mut outbox, Instant::now()), Ok(expected));
        }
    });
}

#[test]
fn every_body_arrives_whole_and_once_whatever_the_delays_and_false_credits() {
    ac_fuzz::run(200, |fuzzer| {
        let [(mut outbox, mut inbox), (mut far_outbox, mut far_inbox)] =
            <[(Outbox, Inbox); 2]>::default();
        let mut awaited = Vec::new();
        for number in 0..6 {
            let most = fuzzer.pick(&[10, 20_000, 2 * MAX_PIECE_BYTES]);
            let answer = Answer::new(id(&format!("r{number}")), id("p"), fuzzer.bytes(most).into());
            outbox.push(Frame::Answer(answer.clone()));
            awaited.push(Frame::Answer(answer));
        }
        let mut now = Instant::now();
        loop {
            now += Duration::from_millis(fuzzer.pick(&[0, 0, 1, 100, 60_000]));
            if fuzzer.one_in(8) {
                let near = fuzzer.below(30) as u64;
                let credit = Frame::Credit(Credit::new(fuzzer.pick(&[near, u64::MAX])));
                assert_eq!(inbox.receive(credit, &mut outbox, now), Ok(Received::Handled));
            }
            let sent = outbox.poll(false, now);
            let is_idle = sent.is_none();
            if let Some(frame) = sent {
                assert!(frame.payload_len() <= MAX_PIECE_BYTES);
                if let Received::Frame(whole) =
                    far_inbox.receive(frame, &mut far_outbox, now).unwrap()
                {
                    let place = awaited.iter().position(|it| *it == whole);
                    awaited.remove(place.expect("it was sent, and had not arrived"));
                }
            }
            if is_idle || fuzzer.one_in(3) {
                match far_outbox.poll(false, now) {
                    Some(credit) => drop(inbox.receive(credit, &mut outbox, now).unwrap()),
                    None if is_idle => break,
                    None => {}
                }
            }
        }
        assert_eq!(awaited.len(), 0, "the link has stalled");
    });
}
