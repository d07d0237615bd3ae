//! `up` on its usual port, which takes a network of the test's own.

use std::net::TcpListener;

use crate::{rerun, support::Home};

#[test]
fn a_public_url_gets_no_sign_in_link_while_another_program_has_the_port() {
    rerun::offline(|| {
        let _other = TcpListener::bind("127.0.0.1:8790").unwrap();
        let up =
            ["up", "--no-browser", "--unconfined=allow", "--public-url=https://console.example"];
        assert_eq!(Home::new().run(&up).fails(1, "8790").out(), "");
    });
}
