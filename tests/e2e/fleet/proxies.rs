//! Clients that reach the console through a reverse proxy.

use super::ApiClient;
use crate::{
    http::{Reply, SignInForm, send},
    support::Console,
};

fn ask_to_pair(console: &Console, forwarded_for: &str) -> Reply {
    let headers =
        [("content-type", "application/x-www-form-urlencoded"), ("x-forwarded-for", forwarded_for)];
    let url = format!("{}/oauth/device_authorization", console.url());
    send("POST", &url, &headers, "client_id=ac-agent&name=box&os=linux&scope=")
}

fn shown_address(console: &Console, forwarded_for: &str) -> serde_json::Value {
    let code = ask_to_pair(console, forwarded_for).json()["user_code"].take();
    let path = format!("pairings/{}", code.as_str().unwrap());
    ApiClient::owner(console).get(&path).json()["address"].take()
}

#[test]
fn each_client_behind_a_local_proxy_has_its_own_limits_and_cannot_choose_its_address() {
    let console = Console::new(&[]);
    let disguised = |number| format!("198.51.100.{number}, 192.0.2.1");
    // Twice the allowance, in case the minute turns meanwhile.
    assert!((0..41).any(|number| ask_to_pair(&console, &disguised(number)).status == 429));
    assert_eq!(ask_to_pair(&console, "192.0.2.2").status, 200);
    assert_eq!(shown_address(&console, "192.0.2.2"), "192.0.2.2");

    let form = SignInForm::at(&format!("{}/login", console.url()));
    let sign_in = |token: &str, from: &str| {
        form.submit(&[("token", token)], &[("x-forwarded-for", from)]).status
    };
    assert!((0..121).any(|number| sign_in("guess", &disguised(number)) == 429));
    assert_eq!(sign_in(&console.token(), "192.0.2.2"), 303);
}

#[test]
fn a_named_proxy_is_believed_about_the_client_before_it() {
    let console = Console::new(&["--trusted-proxy", "10.0.0.0/24,fd00::1"]);
    assert_eq!(shown_address(&console, "192.0.2.9, 192.0.2.1, 10.0.0.5"), "192.0.2.1");
    assert_eq!(shown_address(&console, "192.0.2.9, 10.0.1.5"), "10.0.1.5");
    let install = ["install", "--dry-run", "--trusted-proxy", "10.0.0.5"];
    assert!(console.cli(&install).ok().out().contains("--trusted-proxy=10.0.0.5/32"));
}

#[test]
fn one_owners_wrong_pairing_codes_do_not_lock_another_out() {
    let console = Console::new(&[]);
    let ann = ApiClient::new(&console, "ann --role owner");
    assert!((0..21).any(|_| ann.get("pairings/AAAA-AAAA").status == 429));
    assert_eq!(ApiClient::owner(&console).get("pairings/AAAA-AAAA").status, 404);
}
