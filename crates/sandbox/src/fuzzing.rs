//! Fuzz targets for this crate's parsers.

use std::path::{Path, PathBuf};

use ac_fuzz::Target;
use ac_os::confine::{Backend, Rules};

use crate::{denials, settings_files::*};

const FILES: [&str; 3] = [".npmrc", "gradle.properties", "settings.xml"];

pub fn targets() -> Vec<Target> {
    let settings = [
        "[http] extraHeader = a\\\nb\n\tproxy = u:p@h\n[remote \"o\"]\n\turl = HTTPS://u:p@h/r\n",
        "a:\n  npmAuthToken: >\n    S\nb = { token = [\n'S'] }\n[include]\npath = ~/a\n",
        "<a><servers />\n<!-- b --><password>S</password>ftp://u:p@h</a>",
        "[http \"ftp://u:p@h\"] proxy = u@h",
    ];
    let output = ["touch: cannot touch 'é/a': Read-only file system\nsh: 1: b: Permission denied"];
    vec![
        Target::text("tool-settings", &settings, |text| {
            assert!(!has_remote_secret(&without_remote_credentials(text)));
            for file in FILES.map(Path::new) {
                assert!(without_credentials(file, text).len() <= text.len());
                named_by_git(text, file, "home".as_ref());
            }
        }),
        Target::text("denials", &output, |output| {
            let rules = Rules::new(Backend::Landlock, PathBuf::new());
            let found = denials::find(&rules, &[], "work".as_ref(), output);
            assert!(found.is_empty() || denials::may_show_denial(output));
        }),
    ]
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
