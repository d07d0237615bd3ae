//! Fuzz targets for this crate's parsers.

use std::path::{Component, Path};

use ac_fuzz::Target;
use bytes::Bytes;
use serde_json::Value;

use crate::{
    Codec,
    channel::Message,
    files::{EntryKind, Manifest, link_destination},
    inputs::clean_path,
};

/// All of them.
pub fn targets() -> Vec<Target> {
    let vectors: Vec<Value> =
        serde_json::from_str(include_str!("../vectors/frames.json")).expect("they are JSON");
    let texts = |key| vectors.iter().filter_map(move |vector: &Value| vector.get(key)?.as_str());
    let packed = Vec::from_iter(texts("msgpack").flat_map(hex::decode));
    let messages = [
        "\0data",
        r#"{"type":"resume","stream":"s","offset":7,"first":true,"size":{"rows":24,"columns":80}}"#,
        r#"{"type":"opened","challenge":"AAAA"}"#,
        r#"{"type":"close","error":{"code":"failed","message":"m"}}"#,
    ];
    let manifests = [
        r#"{"entries":[{"path":"a/b","type":"link","target":"../c"},{"path":"c","type":"folder"}]}"#,
    ];
    vec![
        Target::bytes("frame-json", &Vec::from_iter(texts("json")), |it| frame(Codec::Json, it)),
        Target::bytes("frame-msgpack", &packed, |it| frame(Codec::MessagePack, it)),
        Target::bytes("channel-message", &messages, channel_message),
        Target::bytes("file-manifest", &manifests, manifest),
        Target::text("input-path", &["./a//b/", "../a", "/a"], |typed| {
            assert!(clean_path(typed).ok().flatten().is_none_or(|path| is_inside(&path)));
        }),
    ]
}

fn frame(codec: Codec, message: &[u8]) {
    let _ = codec.malformed_request(message);
    let Ok(frame) = codec.decode(message) else { return };
    for &other in Codec::ALL {
        let encoded = other.encode(&frame).expect("a frame can be sent on");
        assert_eq!(other.decode(&encoded).as_ref(), Ok(&frame), "{other:?}");
    }
}

fn channel_message(bytes: &[u8]) {
    let (_, unsigned) = Message::split_signature(&Bytes::copy_from_slice(bytes));
    if let Ok(message) = Message::decode(&unsigned) {
        assert_eq!(Message::decode(&message.encode()), Ok(message));
    }
}

fn manifest(json: &[u8]) {
    for entry in Manifest::parse(json).unwrap_or_default().entries {
        assert!(is_inside(&entry.path));
        if let EntryKind::Link { target } = &entry.kind {
            assert!(link_destination(&entry.path, target).is_some_and(|it| is_inside(&it)));
        }
    }
}

fn is_inside(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
