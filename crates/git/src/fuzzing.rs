//! Fuzz targets for this crate's parsers.

use ac_fuzz::Target;

use crate::{Address, Baseline};

pub fn targets() -> Vec<Target> {
    let urls = ["https://u:p@www.a.test:8443/o/r.git/", "git@a.test:o/r", "ssh://a.test/o/r"];
    vec![
        Target::text("git-address", &urls, |url| {
            if let Some(address) = Address::parse(url) {
                address.owner();
                assert!(address.is_same_repository(&address) && !address.web_root.contains('@'));
            }
        }),
        Target::text("git-baseline", &["1a\u{0}2b sub dir/"], |text| {
            if let Some(baseline) = Baseline::parse(text) {
                assert_eq!(Baseline::parse(&baseline.to_string()).map(|it| it.0), Some(baseline.0));
            }
        }),
    ]
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
