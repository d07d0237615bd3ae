//! Fuzz targets for this crate's parsers.

use ac_fuzz::Target;

use crate::{log::sections::Folds, markdown, patch};

const ELEMENTS: &str =
    "a blockquote br code del em h2 hr li ol p pre strong table tbody td th thead tr ul";

pub fn targets() -> Vec<Target> {
    let answers = [
        "# a\n> 1. [b](https://a.test \"c\") ![d](javascript:e) <img>\n\n[f]: g\n\n|h|\n|-|\n|`i`|\n- [x] ~~j~~",
    ];
    let patches = [
        "diff --git \"a/\\303\\251\" \"b/\\303\\251\"\nnew file mode 100644\n@@ -1 +1,2 @@ f\n-a\n+<b>\n\\ No newline",
    ];
    vec![
        Target::text("markdown", &answers, markdown),
        Target::text("patch", &patches, |text| {
            for row in patch::files(text).iter().flat_map(|file| patch::rows(file.hunks)) {
                assert!(!row.render(true).into_string().contains("<b>"));
            }
        }),
        Target::text("folds", &["open,3,-9"], |text| {
            let written = Folds::parse(text).to_string();
            assert_eq!(Folds::parse(&written).to_string(), written);
        }),
    ]
}

fn markdown(text: &str) {
    for tag in markdown::render(text).into_string().split('<').skip(1) {
        let name = tag.trim_start_matches('/').split([' ', '>']).next();
        assert!(ELEMENTS.split(' ').any(|it| Some(it) == name), "{tag}");
        let link = tag.strip_prefix("a href=\"").map(str::to_ascii_lowercase);
        assert!(link.is_none_or(|it| it.starts_with("http")), "{tag}");
    }
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
