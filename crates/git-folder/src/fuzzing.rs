//! Fuzz targets for this crate's parsers.

use std::path::Path;

use ac_fuzz::Target;

use crate::{config, state};

pub fn targets() -> Vec<Target> {
    let configs = [
        "[core]\r\n\tbare = false ; no\r\n\tpager = \"a \\\"b\\\"\" \\\n c\n[remote \"o\"] url = x\n\tfetch\n",
    ];
    let lists = ["pick 1a b\nexec make\n x\tmake\n", "[options]\n\tstrategy = mine\n", "ort\n"];
    vec![Target::text("git-config", &configs, divide), Target::bytes("git-todo", &lists, disarm)]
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
