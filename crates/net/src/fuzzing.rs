//! Fuzz targets for this crate's parsers.

use ac_fuzz::Target;
use hyper::header::{HeaderName, HeaderValue};

use crate::{Proxies, parse_header_file};

pub fn targets() -> Vec<Target> {
    vec![
        Target::text("header-file", &["\u{feff}# a\r\nX-Id: é b\r\n\r\nHos: c"], |text| {
            for (name, value) in parse_header_file(text).unwrap_or_default() {
                assert!(HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok());
            }
        }),
        Target::text(
            "proxy-variables",
            &["u:p@a.test:3128\n*.b.test:443, 10.0.0.0/8;[::1]:80"],
            proxies,
        ),
    ]
}

fn proxies(text: &str) {
    let (proxy, exceptions) = text.split_once('\n').unwrap_or((text, ""));
    let proxies =
        Proxies::from(|name| Some(if name == "NO_PROXY" { exceptions } else { proxy }.into()));
    for server in ["https://a.b.test", "http://10.0.0.1:81", "http://[::1]"] {
        proxies.for_server(&server.parse().expect("it is a URL"));
    }
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
