//! Fuzz targets for this crate's parsers.

use ac_fuzz::Target;
use ac_protocol::job::Event;
use axum::http::{HeaderMap, HeaderName, HeaderValue};

use crate::{
    http::proxies::Proxies,
    services::logs::{layout::Layout, terminal::Renderer},
};

pub fn targets() -> Vec<Target> {
    let logs = [
        "--- title\na 1%\nb\n\x1b[2A\x1b[31;48;2;1;2;3m日本\r\x1b[K\0\x1b]0;t\x07\x1b7\te\x1b8\x1b[3b",
        "::group::a\n\x1b[?1049h\x1b(0q\x1b[499C界\x1b[2P\x1b[@\x08\x1b[J\n::endgroup::\n",
    ];
    vec![
        Target::bytes("log-view", &logs, log_view),
        Target::bytes("forwarded-for", &["192.0.2.1, [::1]:80"], forwarded_for),
    ]
}

/// A NUL changes between standard output and standard error.
fn log_view(output: &[u8]) {
    let mut lines = Vec::new();
    let mut renderer = Renderer::new(Vec::from_iter(Some(1..u64::MAX)), |line| lines.push(line));
    let mut layout = Layout::default();
    for (index, part) in output.split(|&byte| byte == 0).map(<[u8]>::to_vec).enumerate() {
        let event = if index % 2 == 0 { Event::stdout(part) } else { Event::stderr(part) };
        layout.advance(&event, layout.position + ac_log::encoded_len(&event), &mut renderer);
    }
    renderer.finish();
    assert!(lines.iter().map(|line| line.number).eq(1..=layout.lines));
    for line in lines {
        assert!(line.pens.iter().all(|(start, _)| line.text.is_char_boundary(*start)));
    }
}

/// Nothing that a client sends changes the address that its proxy adds.
fn forwarded_for(sent: &[u8]) {
    let Ok(value) = HeaderValue::from_bytes(&[sent, b", 192.0.2.7"].concat()) else { return };
    let headers = HeaderMap::from_iter([(HeaderName::from_static("x-forwarded-for"), value)]);
    let proxies = Proxies { named: Vec::new(), trusts_loopback: true };
    assert_eq!(proxies.client(([127, 0, 0, 1], 1).into(), &headers).to_string(), "192.0.2.7");
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
