//! What the two ends agree on before any work.

use ac_protocol::{Codec, frame::Versions};

#[test]
fn both_ends_choose_the_newest_version_that_they_share() {
    for (ours, theirs, expected) in [
        ((1, 1), (1, 1), Some(1)),
        ((1, 1), (1, 9), Some(1)),
        ((1, 3), (2, 5), Some(3)),
        ((1, 5), (2, 4), Some(4)),
        ((1, 2), (2, 3), Some(2)),
        ((1, 2), (3, 4), None),
        ((1, 5), (4, 2), None),
    ] {
        let [ours, theirs] = [ours, theirs].map(|(min, max)| Versions { min, max });
        assert_eq!(ours.negotiate(theirs), expected, "{ours:?} with {theirs:?}");
        assert_eq!(theirs.negotiate(ours), expected, "{theirs:?} with {ours:?}");
    }
}

#[test]
fn a_subprotocol_names_its_codec() {
    assert_eq!(Codec::from_subprotocol("ac.v1.msgpack"), Some(Codec::MessagePack));
    assert_eq!(Codec::from_subprotocol("ac.v1.json"), Some(Codec::Json));
    assert_eq!(Codec::from_subprotocol("ac.v2.json"), None);
}
