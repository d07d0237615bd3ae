//! A small OpenID Connect provider. Its authorization code is the ID token that it will give.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    time::UNIX_EPOCH,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::hmac;
use serde_json::{Value, json};

pub const CLIENT_ID: &str = "console";
pub const CLIENT_SECRET: &str = "a-made-up-client-secret-of-some-length";

/// Starts one, and returns its issuer.
pub fn start() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let issuer = format!("http://{}", listener.local_addr().unwrap());
    let metadata = json!({
        "issuer": issuer,
        "authorization_endpoint": format!("{issuer}/authorize"),
        "token_endpoint": format!("{issuer}/token"),
        "jwks_uri": format!("{issuer}/keys"),
        "response_types_supported": ["code"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["HS256"],
    });
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let mut reader = BufReader::new(client);
            let head: Vec<_> = (&mut reader)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let length =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut form = Vec::new();
            let _ = (&mut reader).take(length.unwrap_or(0)).read_to_end(&mut form);
            let code = url::form_urlencoded::parse(&form).find(|(name, _)| name == "code");
            let answer = match code {
                Some((_, code)) => {
                    json!({ "access_token": "a", "token_type": "Bearer", "id_token": code })
                }
                None if head.first().is_some_and(|it| it.contains("/keys")) => {
                    json!({ "keys": [] })
                }
                None => metadata.clone(),
            }
            .to_string();
            let head = format!(
                "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}",
                answer.len()
            );
            let _ = write!(reader.get_mut(), "{head}\r\n\r\n{answer}");
        }
    });
    issuer
}

/// A valid ID token for `NAME@example.com`, with some claims changed.
pub fn id_token(issuer: &str, nonce: &str, name: &str, changes: &Value, key: &str) -> String {
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let mut claims = json!({
        "iss": issuer, "aud": CLIENT_ID, "iat": now, "exp": now + 600, "nonce": nonce,
        "sub": name, "email": format!("{name}@example.com"), "email_verified": true,
    });
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let signed = [json!({ "alg": "HS256" }), claims]
        .map(|it| URL_SAFE_NO_PAD.encode(it.to_string()))
        .join(".");
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), signed.as_bytes());
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(tag))
}
