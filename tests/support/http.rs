//! A plain HTTP client that follows no redirect and uses no proxy.

use serde_json::Value;
use ureq::http::{HeaderMap, Request};

use super::{Console, WAIT_TIMEOUT};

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
    try_send(method, url, headers, body).unwrap()
}

/// Fails if no whole reply comes.
pub fn try_send(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Result<Reply, ureq::Error> {
    let config =
        ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
    let agent = config.timeout_global(Some(WAIT_TIMEOUT)).build().new_agent();
    let request =
        headers.iter().fold(Request::builder().method(method).uri(url), |it, (name, value)| {
            it.header(*name, *value)
        });
    let (head, mut body) = agent.run(request.body(body).unwrap())?.into_parts();
    Ok(Reply {
        status: head.status.as_u16(),
        headers: head.headers,
        body: body.with_config().limit(u64::MAX).read_to_vec()?,
    })
}

pub fn post_form(url: &str, cookie: &str, form: &[(&str, &str)]) -> Reply {
    let headers = [("content-type", "application/x-www-form-urlencoded"), ("cookie", cookie)];
    send("POST", url, &headers, &serde_urlencoded::to_string(form).unwrap())
}

/// A page with a sign-in form, as a browser holds it.
pub struct SignInForm {
    pub page: Reply,
    pub cookie: String,
    /// The hidden ones.
    pub fields: Vec<(String, String)>,
    action: String,
}

impl SignInForm {
    pub fn at(url: &str) -> Self {
        let page = send("GET", url.trim(), &[], "");
        let text = page.text();
        let field = |rest: &str| {
            let parts: Vec<_> = rest.split('"').collect();
            (parts[0].to_owned(), parts[2].to_owned())
        };
        Self {
            cookie: page.header("set-cookie").split_once(';').unwrap().0.into(),
            fields: text.split(r#"type="hidden" name=""#).skip(1).map(field).collect(),
            action: url::Url::parse(url).unwrap().join("login").unwrap().into(),
            page,
        }
    }

    pub fn submit(&self, typed: &[(&str, &str)], headers: &[(&str, &str)]) -> Reply {
        let hidden = self.fields.iter().map(|(name, value)| (&**name, &**value));
        let form: Vec<_> = hidden.chain(typed.iter().copied()).collect();
        let usual =
            [("content-type", "application/x-www-form-urlencoded"), ("cookie", &self.cookie)];
        let body = serde_urlencoded::to_string(form).unwrap();
        send("POST", &self.action, &[&usual, headers].concat(), &body)
    }
}

/// Opens a sign-in link, and presses its button.
pub fn use_link(link: &str) -> Reply {
    SignInForm::at(link).submit(&[], &[])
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

/// The operator's way to a console that goes round its relay, and so round the link's faults.
pub struct Operator {
    url: String,
    authorization: String,
}

impl Operator {
    pub fn of(console: &Console) -> Self {
        Self {
            url: format!("http://{}/api", console.socket_address()),
            authorization: format!("Bearer {}", console.token()),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        let reply = self.send("GET", path, "").unwrap();
        assert_eq!(reply.status, 200, "{path}: {}", reply.text());
        reply
    }

    /// Hands over a request for the machine `box`, and says whether the console has promised to send it.
    #[track_caller]
    pub fn submit(&self, id: &str, verb: &str, body: &Value) -> bool {
        let request = serde_json::json!({ "id": id, "verb": verb, "body": body });
        self.send("POST", "machines/box/requests", &request.to_string()).is_ok_and(|reply| {
            assert!(reply.status == 200 || reply.status >= 500, "{id}: {}", reply.text());
            reply.status == 200
        })
    }

    /// The machine's answer to a request, or null so far.
    #[track_caller]
    pub fn answer(&self, id: &str) -> Value {
        self.get(&format!("machines/box/requests/{id}")).json()["answer"].take()
    }

    pub fn send(&self, method: &str, path: &str, body: &str) -> Result<Reply, ureq::Error> {
        let headers = [("authorization", &*self.authorization)];
        try_send(method, &format!("{}/{path}", self.url), &headers, body)
    }
}
