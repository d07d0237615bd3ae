//! Fuzz targets for this crate's parsers.

use ac_fuzz::Target;
use bytes::Bytes;

use crate::{document::Format, placeholders::placeholder, refresh::Request};

pub fn targets() -> Vec<Target> {
    let yaml = ["a: &a {b: [yes, 1.5, ~]}\nc:\n  <<: *a\n  1: |\n    text\n", "? ? ? \"a\"\n"];
    let variables = ["export A=\"b\\\"c\\n\" # d\r\nE='f\\'\nG = h #i\n"];
    let refreshes = [r#"{"refresh_token":"t","client_id":"c"}"#, "refresh_token=t&scope=a+b"];
    vec![
        Target::text("yaml", &yaml, |text| drop(Format::Yaml.parse(text))),
        Target::text("dotenv", &variables, |text| {
            let parsed = Format::Variables.parse(text).expect("other lines are left out");
            let copy = Format::Variables.write(&parsed).expect("it is text");
            assert_eq!(Format::Variables.parse(&copy), Ok(parsed));
        }),
        Target::bytes("refresh-request", &refreshes, |body| {
            Request::parse(String::new(), &Default::default(), &Bytes::copy_from_slice(body));
        }),
        Target::text("placeholder", &["sk-ant-api03-é", "e30.eyJleHAiOjF9.c2ln"], |secret| {
            assert!(placeholder(secret, "mark").ends_with("mark"));
        }),
    ]
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
