//! The frames of each release, which every later one must read. Nothing writes to `tests/frozen/`.

use std::{fs, path::Path};

use ac_protocol::{Codec, Frame};
use serde_json::Value;

/// Each frame in a file of vectors, as JSON and as MessagePack.
pub fn messages(file: &Path) -> Vec<[(Codec, Vec<u8>); 2]> {
    let entries: Vec<Value> = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let both = |entry: &Value| {
        let text = |key: &str| entry[key].as_str().unwrap();
        let msgpack = hex::decode(text("msgpack")).unwrap();
        [(Codec::Json, text("json").into()), (Codec::MessagePack, msgpack)]
    };
    entries.iter().map(both).collect()
}

/// Whether `new` says all that `old` does. It may have more fields.
fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => old.iter().all(|(key, it)| covers(&new[key], it)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn the_frames_of_every_release_are_read_with_no_field_lost() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen");
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all: Vec<_> = files.flat_map(|file| messages(&file)).collect();
    assert!(!all.is_empty());
    for pair in all {
        let written: Value = serde_json::from_slice(&pair[0].1).unwrap();
        for (codec, message) in pair {
            let frame: Frame = codec.decode(&message).unwrap();
            let read = serde_json::to_value(frame).unwrap();
            assert!(covers(&read, &written), "{codec:?} reads {written} as {read}");
        }
    }
}
