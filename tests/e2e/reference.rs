//! The generated pages of the manual are as the code declares them.

use crate::support::{Agent, read};

fn check_page(command: &str, page: &str) {
    let printed = Agent::new("").run(&[command]).ok().out();
    let path = format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("AC_BLESS").is_some() {
        std::fs::write(&path, &printed).unwrap();
    }
    assert!(read(path) == printed, "docs/{page} is out of date; run this test with AC_BLESS=1");
}

#[test]
fn the_verb_reference_is_as_the_declarations_give_it() {
    check_page("verbs", "verbs.md");
}

#[test]
fn the_command_line_reference_is_as_the_declarations_give_it() {
    check_page("reference", "cli.md");
}
