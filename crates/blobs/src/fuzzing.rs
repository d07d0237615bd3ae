//! Fuzz targets for this crate's parsers.

use ac_fuzz::Target;

use crate::pattern::Pattern;

pub fn targets() -> Vec<Target> {
    let nested = "{".repeat(300) + "a" + &",b}".repeat(300);
    vec![Target::text("file-pattern", &["dist/**/[a-c]?.{js,é}", "\\*", &nested], |text| {
        if let Ok(pattern) = Pattern::parse(text) {
            for taken in pattern.after(0, "dist") {
                pattern.after(taken, text);
            }
        }
    })]
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
