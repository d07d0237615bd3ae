//! Fuzz targets for this crate's parsers.

use std::path::{Component, Path};

use ac_fuzz::Target;

use crate::Listing;

pub fn targets() -> Vec<Target> {
    let seeds = [
        r#"{"entries":[{"path":"","type":"folder","modifiedNs":-1},{"path":"a/.gix","type":"file","size":9,"mode":420,"modifiedNs":1},{"path":"l","type":"link","target":"a","modifiedNs":1}],"leftOut":[]}"#,
    ];
    vec![Target::bytes("copy-listing", &seeds, listing)]
}

fn listing(json: &[u8]) {
    let listing = serde_json::from_slice::<Listing>(json).ok().filter(|it| it.check().is_ok());
    let Some(listing) = listing else { return };
    listing.size();
    for entry in &listing.entries {
        entry.modified();
        let is_plain = |part| matches!(part, Component::Normal(name) if name != ".git");
        assert!(Path::new(&entry.path).components().all(is_plain), "{}", entry.path);
    }
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
