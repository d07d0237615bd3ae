//! MCP clients that a user authorizes in the console.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Person, Team};
use crate::{
    fleet::{cli, column},
    http::{Reply, post_form, send},
    support::{Agent, McpClient, assert_has, wait_until},
};

const REDIRECT: &str = "https://chat.example.com/back";
const VERIFIER: &str = "a-made-up-verifier-that-has-over-43-characters";

/// A client that has found the console from a machine's URL, and has registered.
struct Client {
    resource: String,
    server: Value,
    id: String,
}

impl Client {
    fn discover(resource: &Value) -> Self {
        let refusal = McpClient::at(resource).initialize("2025-06-18");
        assert_eq!(refusal.status, 401);
        let metadata = refusal.header("www-authenticate").unwrap().split('"').nth(1).unwrap();
        let metadata = send("GET", metadata, &[], "").json();
        assert_eq!(metadata["resource"], *resource);
        let mut url: url::Url =
            metadata["authorization_servers"][0].as_str().unwrap().parse().unwrap();
        url.set_path(&format!(
            "/.well-known/oauth-authorization-server{}",
            url.path().trim_end_matches('/')
        ));
        let server = send("GET", url.as_str(), &[], "").json();
        assert_eq!(server["issuer"], metadata["authorization_servers"][0]);
        let client =
            json!({ "client_name": "<b>Chat</b>", "redirect_uris": [REDIRECT] }).to_string();
        let id = send("POST", server["registration_endpoint"].as_str().unwrap(), &[], &client)
            .json()["client_id"]
            .take();
        Self {
            resource: resource.as_str().unwrap().into(),
            server,
            id: id.as_str().unwrap().into(),
        }
    }

    fn query(&self, changes: &[(&str, &str)]) -> String {
        let challenge = URL_SAFE_NO_PAD.encode(Sha256::digest(VERIFIER));
        let usual = [
            ("response_type", "code"),
            ("client_id", &self.id),
            ("redirect_uri", REDIRECT),
            ("state", "s 1"),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
            ("resource", &self.resource),
        ];
        serde_urlencoded::to_string(HashMap::<_, _>::from_iter(
            usual.into_iter().chain(changes.iter().copied()),
        ))
        .unwrap()
    }

    /// Has a person allow the first choice on the consent page, and gives the code.
    fn consent(&self, person: &Person) -> String {
        let query = self.query(&[]);
        let page = person.browser.get(&format!("authorize?{query}")).text();
        let token = page.split_once(r#"id="token-"#).unwrap().1.split('"').next().unwrap();
        let reply = person.browser.act(
            "mcp-consents",
            &[],
            &json!({ "query": query, "token": token }).to_string(),
        );
        let redirect: url::Url = reply.json()["redirect"].as_str().unwrap().parse().unwrap();
        let mut fields: HashMap<_, _> = redirect.query_pairs().into_owned().collect();
        assert_eq!(
            [&*fields["state"], &fields["iss"]],
            ["s 1", self.server["issuer"].as_str().unwrap()]
        );
        fields.remove("code").unwrap()
    }

    fn ask(&self, usual: &[(&str, &str)], changes: &[(&str, &str)]) -> Reply {
        let own = [("client_id", &*self.id), ("resource", &self.resource)];
        let form = HashMap::<_, _>::from_iter([&own, usual, changes].concat());
        post_form(self.server["token_endpoint"].as_str().unwrap(), "", &Vec::from_iter(form))
    }

    fn redeem(&self, code: &str, changes: &[(&str, &str)]) -> Value {
        self.ask(
            &[
                ("grant_type", "authorization_code"),
                ("code", code),
                ("code_verifier", VERIFIER),
                ("redirect_uri", REDIRECT),
            ],
            changes,
        )
        .json()
    }

    fn refresh(&self, tokens: &Value) -> Value {
        self.ask(
            &[
                ("grant_type", "refresh_token"),
                ("refresh_token", tokens["refresh_token"].as_str().unwrap()),
            ],
            &[],
        )
        .json()
    }

    fn with(&self, tokens: &Value) -> McpClient {
        McpClient::at(&json!(self.resource))
            .with("authorization", &format!("Bearer {}", tokens["access_token"].as_str().unwrap()))
    }

    fn status(&self, tokens: &Value) -> u16 {
        self.with(tokens).request("tools/list", json!({})).status
    }
}

fn machine(team: &Team, person: &Person, name: &str) -> (Agent, Client) {
    let agent = team.pair(person, name, "");
    agent.write("work/note", "MARK");
    let issued = agent.add_token("chat", &["--oauth", "--paths", "work", "--read-only"]);
    assert_eq!(issued["token"], json!(null));
    (agent, Client::discover(&issued["console"]))
}

#[test]
fn a_client_gets_the_named_tools_of_one_machine_in_its_users_name() {
    let team = Team::new(&["example.com --role operator"]);
    let (ada, bo) = (team.person("ada"), team.person("bo"));
    let ((agent, client), (_other, other)) =
        (machine(&team, &ada, "laptop"), machine(&team, &ada, "desktop"));
    agent.add_token("not-for-oauth", &[]);
    let page = ada.browser.get(&format!("authorize?{}", client.query(&[]))).text();
    for shown in [
        "Let &lt;b&gt;Chat&lt;/b&gt; use laptop@ada?",
        "chat.example.com",
        "read_file",
        "can change nothing",
        "/work<",
        "error=access_denied",
    ] {
        assert_has(&page, shown);
    }
    assert!(!page.contains("write_file") && !page.contains("not-for-oauth"));
    assert_eq!(bo.browser.get(&format!("authorize?{}", client.query(&[]))).status, 404);

    let tokens = client.redeem(&client.consent(&ada), &[]);
    let read =
        |path: &str| client.with(&tokens).call("read_file", json!({ "path": agent.path(path) }));
    assert_has(read("work/note").ok(), "MARK");
    assert!(read(Agent::CONFIG).is_error);
    wait_until("the machine's audit log", || {
        let audit = agent.run(&["audit", "--json", "--verb", "read_file"]).json();
        audit[0]["detail"]["by"] == "ada@example.com"
    });
    assert_eq!(ada.get("sessions").json()[0]["machineName"], "laptop@ada");

    // Its tokens work nowhere else, and nobody outside can claim to be the console.
    assert_eq!(other.status(&tokens), 401);
    for secret in ["access_token", "refresh_token"]
        .map(|it| format!("Bearer {}", tokens[it].as_str().unwrap()))
    {
        let get = |url: String| send("GET", &url, &[("authorization", &secret)], "").status;
        assert_eq!(
            [
                format!("{}/api/machines", team.console.url()),
                client.resource.replace("/mcp", "/oauth-tokens")
            ]
            .map(get),
            [401; 2]
        );
    }
    agent.run(&["token", "set", "chat", "--oauth=false"]).ok();
    assert_eq!(client.status(&tokens), 401);
    assert_has(
        ada.browser.get(&format!("authorize?{}", client.query(&[]))).text(),
        "token add chat --oauth",
    );
}

#[test]
fn a_request_a_code_or_a_refresh_token_that_is_not_right_gets_nothing() {
    let team = Team::new(&["example.com --role operator"]);
    let ada = team.person("ada");
    let (_agent, client) = machine(&team, &ada, "laptop");
    let local = format!("{}/client.json", team.issuer);
    for (change, saying) in [
        (("redirect_uri", "https://other.example.com/back"), "has not registered"),
        (("client_id", "unknown"), "id is unknown"),
        (("client_id", &local), "not the https address"),
        (("client_id", &local.replace("http", "https")), "not on the public internet"),
        (("code_challenge_method", "plain"), "does not use PKCE"),
        (("response_type", "token"), "has not asked for a code"),
        (("resource", "https://other.example.com/mcp"), "has not named the MCP address"),
    ] {
        let page = ada.browser.get(&format!("authorize?{}", client.query(&[change])));
        assert_has(page.text(), saying);
        assert!(page.status != 303 && !page.text().contains("mcp-consents"));
    }
    let elsewhere = format!("{}/relay/other/mcp", team.console.url());
    for change in [
        ("code_verifier", "guess"),
        ("client_id", "other"),
        ("redirect_uri", "https://other.example.com/"),
        ("resource", &elsewhere),
    ] {
        let code = client.consent(&ada);
        assert!(client.redeem(&code, &[change])["error"].is_string(), "{change:?}");
        assert_eq!(client.redeem(&code, &[])["error"], "invalid_grant");
    }

    let code = client.consent(&ada);
    let first = client.redeem(&code, &[]);
    assert_eq!(client.redeem(&code, &[])["error"], "invalid_grant");
    let second = client.refresh(&first);
    assert_eq!(client.status(&second), 200);
    // Two programs that share the token may refresh at the same moment.
    assert_eq!(client.refresh(&first)["refresh_token"], second["refresh_token"]);
    let second = client.refresh(&second);
    assert_eq!(client.refresh(&first)["error"], "invalid_grant");
    assert_eq!(
        (client.status(&second), &client.refresh(&second)["error"]),
        (401, &json!("invalid_grant"))
    );
}

#[test]
fn a_clients_access_and_its_open_stream_end_with_its_users_role_or_its_session() {
    let team = Team::new(&["example.com --role operator"]);
    let (ada, bo) = (team.person("ada"), team.person("bo"));
    let (_agent, client) = machine(&team, &ada, "laptop");
    let ends: [&dyn Fn(&Value); 4] = [
        &|_| drop(ada.cli("share laptop --with bo@example.com --role viewer").ok()),
        &|_| {
            drop(
                bo.cli(&format!("session end {}", column(&bo.get("sessions").json(), "id")[0]))
                    .ok(),
            )
        },
        &|tokens| {
            drop(post_form(
                client.server["revocation_endpoint"].as_str().unwrap(),
                "",
                &[("token", tokens["refresh_token"].as_str().unwrap())],
            ))
        },
        &|_| drop(cli(&team.console, "people remove bo@example.com").ok()),
    ];
    let adas = client.with(&client.redeem(&client.consent(&ada), &[])).in_session();
    for end in ends {
        ada.cli("share laptop --with bo@example.com").ok();
        let tokens = client.redeem(&client.consent(&bo), &[]);
        let (_, adas_session) = adas.headers.last().unwrap();
        assert_eq!(
            client
                .with(&tokens)
                .with("mcp-session-id", adas_session)
                .request("ping", json!({}))
                .status,
            403
        );
        let mut stream = client.with(&tokens).send("GET", "");
        assert_eq!(stream.events.next().unwrap().0, "endpoint");
        end(&tokens);
        assert_eq!(stream.text().trim(), "");
        assert_eq!(
            (client.status(&tokens), &client.refresh(&tokens)["error"]),
            (401, &json!("invalid_grant"))
        );
    }
}

#[test]
fn a_console_under_a_path_is_found_from_the_machines_url() {
    let relay = crate::support::Relay::new();
    let url = format!("http://{}/a:c", relay.address);
    let _console = crate::support::Console::behind(relay, &["--public-url", &url]);
    let client = Client::discover(&json!(format!("{url}/relay/any/mcp")));
    assert_eq!(client.server["authorization_endpoint"], format!("{url}/authorize"));

    // A client in a web page may ask, and may not ask the API.
    let allows = |url: &str| {
        send("OPTIONS", url, &[], "").headers.contains_key("access-control-allow-origin")
    };
    assert!(allows(&client.resource) && allows(client.server["token_endpoint"].as_str().unwrap()));
    assert!(!allows(&format!("{url}/api/jobs")) && !allows(&format!("{url}/relay/any/v1/health")));
}
