//! The limits on one message.

use ac_protocol::{
    Codec, CodecError, Frame,
    frame::Events,
    job::Event,
    limits::{MAX_EVENTS_PER_FRAME, MAX_FRAME_BYTES, MAX_ID_BYTES, MAX_NESTING, MAX_PIECE_BYTES},
};
use serde_json::{Value, json};

use crate::id;

/// A `ping` with an unknown field, written with none of the codec's checks.
fn ping_with(codec: Codec, extra: Value) -> Vec<u8> {
    let ping = json!({ "type": "ping", "extra": extra });
    if codec.is_text() { ping.to_string().into() } else { rmp_serde::to_vec(&ping).unwrap() }
}

fn ping_of_size(codec: Codec, size: usize) -> Vec<u8> {
    let padded = |len| ping_with(codec, "x".repeat(len).into());
    let overhead = padded(size).len() - size;
    padded(size - overhead)
}

/// The frame's own map is the first level.
fn ping_of_depth(codec: Codec, depth: usize, wrap: fn(Value) -> Value) -> Vec<u8> {
    ping_with(codec, (1..depth).fold(Value::Null, |inner, _| wrap(inner)))
}

#[test]
fn a_message_may_fill_the_size_limit_and_not_pass_it() {
    for &codec in Codec::ALL {
        assert_eq!(codec.decode(&ping_of_size(codec, MAX_FRAME_BYTES)), Ok(Frame::Ping));
        assert_eq!(
            codec.decode(&ping_of_size(codec, MAX_FRAME_BYTES + 1)),
            Err(CodecError::TooLarge(MAX_FRAME_BYTES + 1))
        );
    }
}

#[test]
fn an_oversized_frame_is_not_encoded() {
    let events = vec![Event::stdout(vec![0; MAX_FRAME_BYTES])];
    let frame = Frame::Events(Events::new(1, id("job"), 0, 1, events));
    for &codec in Codec::ALL {
        assert!(matches!(codec.encode(&frame), Err(CodecError::TooLarge(_))), "{codec:?}");
    }
}

#[test]
fn both_codecs_refuse_nesting_at_the_same_depth() {
    let wrappers: [fn(Value) -> Value; 2] = [|inner| json!([inner]), |inner| json!({ "a": inner })];
    for &codec in Codec::ALL {
        for wrap in wrappers {
            let decode = |depth| codec.decode(&ping_of_depth(codec, depth, wrap));
            assert_eq!(decode(MAX_NESTING - 1), Ok(Frame::Ping), "{codec:?}");
            assert!(matches!(decode(MAX_NESTING), Err(CodecError::Malformed(_))), "{codec:?}");
        }
    }
}

#[test]
fn the_largest_legal_events_frame_fits_in_a_message() {
    let longest = id(&"k".repeat(MAX_ID_BYTES));
    // Base64 pads most where a length is one past a multiple of three.
    let share = (MAX_PIECE_BYTES / MAX_EVENTS_PER_FRAME - 1) / 3 * 3 + 1;
    let mut lengths = vec![share; MAX_EVENTS_PER_FRAME];
    lengths[0] += MAX_PIECE_BYTES - share * MAX_EVENTS_PER_FRAME;
    let events = lengths.iter().map(|&len| Event::new(longest.clone(), vec![0xff; len].into()));
    let events = events.collect();
    let frame = Frame::Events(Events::new(u64::MAX, longest, u64::MAX - 1, u64::MAX, events));
    assert_eq!(frame.payload_len(), MAX_PIECE_BYTES);

    for &codec in Codec::ALL {
        let message = codec.encode(&frame).unwrap();
        assert!(message.len() <= MAX_FRAME_BYTES, "{codec:?}");
        assert!(codec.decode(&message).unwrap() == frame, "{codec:?}");
    }
}
