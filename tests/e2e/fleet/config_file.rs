//! The console's settings in a file.

use super::ApiClient;
use crate::support::{Console, Home, assert_has};

#[test]
fn the_file_has_the_names_of_the_flags_and_a_flag_overrides_it() {
    let mut console = Console::new(&[]);
    console.kill();
    let settings = "\u{feff}# Ours\r\n\r\nlisten = '192.0.2.1:1'\r\nPublic_URL = 'https://console.example/ac'\r\ntrusted-proxy = ['10.0.0.0/8', '::1']\r\nself-signed = false\r\nmax-log = 1000000\r\n";
    console.write("data/console.toml", settings);
    console.start();
    let link = |console: &Console| {
        ApiClient::owner(console).post("login-links", serde_json::json!({})).json()
    };
    assert_has(link(&console).to_string(), "https://console.example/ac/login");

    let copy = console.path("copy");
    console.cli(&["backup", copy.to_str().unwrap()]).ok();
    assert_eq!(crate::support::read(copy.join("console.toml")), settings);

    console.kill();
    console.flags.extend(["--public-url", "https://other.example"].map(Into::into));
    console.start();
    assert_has(link(&console).to_string(), "https://other.example/login");
}

#[test]
fn a_mistake_in_the_file_stops_the_start_and_is_named() {
    let home = Home::new();
    let provider =
        "oidc-issuer = 'https://id.example'\noidc-client-id = 'c'\noidc-client-secret-file";
    home.write("etc/empty", "\n");
    for (settings, message) in [
        ("public-ulr = 'x'", "there is no setting public-ulr; the settings are listen, public-url"),
        ("keep-logs = 'soon'", "invalid value 'soon' for '--keep-logs"),
        ("self-signed = 'yes'", "self-signed is true or false"),
        ("listen = ['127.0.0.1:0', '127.0.0.1:1']", "cannot be used multiple times"),
        ("[listen]\nport = 1", "listen takes text in quotes"),
        ("tls-cert = 'cert.pem'", "--tls-key"),
        ("\nlisten = ", "line 2"),
        ("oidc-issuer = 'https://id.example'", "both oidc-issuer and oidc-client-id"),
        ("oidc-issuer = 'http://id.example'", "https"),
        (&format!("{provider} = 'none'"), "/etc/none"),
        (&format!("{provider} = 'empty'"), "must hold the client secret"),
    ] {
        let file = home.write("etc/console.toml", settings);
        home.run(&["console", "serve", "--config", &file]).fails(1, message);
    }
    home.run(&["console", "serve", "--config", "none.toml"]).fails(1, "cannot read none.toml");
}

#[test]
fn an_installed_console_gets_its_file_and_its_providers_flags() {
    let home = Home::new();
    home.write("console.toml", "oidc-client-id = 'c'");
    let flags = "console install --dry-run --config console.toml --oidc-issuer https://id.example/ --oidc-scope groups --session-lifetime 1h";
    let unit = home.run(&Vec::from_iter(flags.split(' '))).ok().out();
    let file = format!("--config={}", home.path("console.toml").display());
    for flag in [
        &*file,
        "--oidc-issuer=https://id.example/",
        "--oidc-scope=groups",
        "--session-lifetime=3600s",
    ] {
        assert_has(&unit, flag);
    }
    assert!(!unit.contains("--listen"), "it would override the file's");
}
