//! Fuzz targets for this crate's parsers.

use std::{sync::LazyLock, time::Duration};

use ac_fuzz::Target;
use simple_dns::Packet;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Egress, Keys, NetworkPolicy, proxy};

const PIPE_BYTES: usize = 1 << 20;
const MAX_WAIT: Duration = Duration::from_millis(20);

/// Its job has no network, so no input makes it look a name up or connect.
static EGRESS: LazyLock<Egress> =
    LazyLock::new(|| Egress::new(NetworkPolicy::default(), Keys::default(), |_| None, drop));

pub fn targets() -> Vec<Target> {
    let queries = [b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x01a\x04test\0\0\x01\0\x01"];
    let requests = [
        "CONNECT a.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "POST http://[2001:db8::1]:80/a?b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
        "GET http://u@192.0.2.1/ HTTP/1.1\r\nUpgrade: websocket\r\n\r\nGET / HTTP/1.0\r\n\r\n",
    ];
    vec![Target::bytes("dns", &queries, dns), Target::bytes("proxy", &requests, proxy)]
}

fn dns(query: &[u8]) {
    if let Some(reply) = EGRESS.resolve(query) {
        assert_eq!(reply[..2], query[..2]);
        assert!(Packet::parse(&reply).expect("the reply is DNS").answers.is_empty());
    }
}

fn proxy(requests: &[u8]) {
    let (mut client, server) = tokio::io::duplex(PIPE_BYTES);
    let mut answers = Vec::new();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().build().expect("it has no I/O");
    runtime.block_on(async {
        let _ = client.write_all(requests).await;
        // A client that hangs up gets no answer, so bad bytes end most connections instead.
        let _ = client.write_all(&b"\r\n\r\n\0".repeat(4)).await;
        let served = proxy::serve(Box::new(server), |request| EGRESS.forward(request));
        let _ = tokio::time::timeout(MAX_WAIT, served).await;
        let _ = client.read_to_end(&mut answers).await;
    });
    for answer in String::from_utf8_lossy(&answers).split("HTTP/1.").skip(1) {
        assert!(answer[2..].starts_with('4'), "{answer}");
    }
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
