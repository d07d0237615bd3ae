//! Fuzz targets for this crate's parsers.

use std::path::Path;

use ac_fuzz::Target;

use crate::{config, index, state};

pub fn targets() -> Vec<Target> {
    let configs = [
        "[core]\r\n\tbare = false ; no\r\n\tpager = \"a \\\"b\\\"\" \\\n c\n[remote \"o\"] url = x\n\tfetch\n",
    ];
    let lists = ["pick 1a b\nexec make\n x\tmake\n", "[options]\n\tstrategy = mine\n", "ort\n"];
    let indexes = ["src/a", "../a"].map(index::with_path);
    vec![
        Target::text("git-config", &configs, divide),
        Target::bytes("git-todo", &lists, disarm),
        Target::bytes("git-index", &indexes, check_index),
    ]
}

/// Where git finds the first path of an index that is accepted, there is no way out of the tree.
fn check_index(content: &[u8]) {
    let has_plain_entry = content.starts_with(b"DIRC\0\0\0\x02\0\0\0\x01")
        && content.get(72).is_some_and(|flags| flags & 0x40 == 0);
    if index::is_safe(content, index::SHA1_BYTES) && has_plain_entry {
        assert!(![&b"/"[..], b"../", b".git/"].iter().any(|it| content[74..].starts_with(it)));
    }
}

/// What is kept has no setting but those that were chosen, and is plain.
fn divide(text: &str) {
    let mut chosen = Vec::new();
    let divided = config::divide(text, |key, value| {
        let is_kept = key.len() % 2 == 1;
        chosen.extend(is_kept.then(|| (key.to_owned(), value.to_owned())));
        is_kept
    });
    assert_eq!(config::entries(&divided.kept), chosen);
    assert_eq!(config::divide(&divided.kept, |_, _| true).rest, "");
}

fn disarm(content: &[u8]) {
    for (_, name) in state::PROGRAM_FILES {
        let once = state::disarm(Path::new(name), content);
        assert_eq!(state::disarm(Path::new(name), &once), once);
    }
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
