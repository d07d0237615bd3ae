//! A plain HTTP client that follows no redirect and uses no proxy.

use serde_json::Value;
use ureq::http::{HeaderMap, Request};

use crate::support::{Console, PATIENCE};

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

pub fn send(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let config =
        ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
    let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
    let request =
        headers.iter().fold(Request::builder().method(method).uri(url), |it, (name, value)| {
            it.header(*name, *value)
        });
    let (head, mut body) = agent.run(request.body(body).unwrap()).unwrap().into_parts();
    Reply { status: head.status.as_u16(), headers: head.headers, body: body.read_to_vec().unwrap() }
}

pub fn post_form(url: &str, cookie: &str, form: &[(&str, &str)]) -> Reply {
    let headers = [("content-type", "application/x-www-form-urlencoded"), ("cookie", cookie)];
    send("POST", url, &headers, &serde_urlencoded::to_string(form).unwrap())
}

/// Calls the API as the operator.
pub fn api(
    console: &Console,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Reply {
    let token = format!("Bearer {}", console.token());
    send(
        method,
        &format!("{}/api/{path}", console.url()),
        &[&[("authorization", &*token)], headers].concat(),
        body,
    )
}
