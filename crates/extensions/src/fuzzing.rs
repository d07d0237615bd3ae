//! Fuzz targets for this crate's parsers.

use ac_fuzz::Target;

use crate::manifest::{FILE, Manifest};

pub fn targets() -> Vec<Target> {
    let seeds = [include_str!("../../../docs/extensions/example/extension.toml")];
    vec![Target::text("extension-manifest", &seeds, |text| {
        let _ = Manifest::parse(FILE.as_ref(), text).map(|manifest| manifest.check_jobs());
    })]
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
