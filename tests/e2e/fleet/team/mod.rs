//! A console that people sign in to through a provider.

mod attribution;
mod mcp_oauth;
mod people;
mod private_machines;
mod provider;

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{ApiClient, Browser, cli};
use crate::{
    http::{Reply, send},
    support::{ACP_AGENT, Agent, Console, Home, Process, Ran, wait_for},
};

struct Team {
    console: Console,
    issuer: String,
    _secret: Home,
}

/// Someone with a browser, and a computer whose command line is signed in.
struct Person {
    browser: Browser,
    home: Home,
}

/// A sign-in for which a browser has been sent to the provider.
struct Attempt {
    cookie: String,
    query: HashMap<String, String>,
}

impl Team {
    /// `rules` are the arguments of `people admit`.
    fn new(rules: &[&str]) -> Self {
        Self::with_flags(rules, &[])
    }

    fn with_flags(rules: &[&str], more: &[&str]) -> Self {
        let (issuer, home) = (provider::start(), Home::new());
        let secret = home.write("secret", format!("\u{feff}{}\r\n", provider::CLIENT_SECRET));
        let flags = [
            "--oidc-issuer",
            &issuer,
            "--oidc-client-id",
            provider::CLIENT_ID,
            "--oidc-client-secret-file",
            &secret,
        ];
        let console = Console::new(&[&flags, more].concat());
        for rule in rules {
            cli(&console, &format!("people admit {rule}")).ok();
        }
        Self { console, issuer, _secret: home }
    }

    fn begin(&self, next: &str) -> Attempt {
        let query = serde_urlencoded::to_string([("next", next)]).unwrap();
        let reply = send("GET", &format!("{}/provider?{query}", self.console.url()), &[], "");
        let cookie = reply.header("set-cookie").split_once(';').unwrap().0.into();
        let url: url::Url = reply.header("location").parse().unwrap();
        Attempt { cookie, query: url.query_pairs().into_owned().collect() }
    }

    fn finish(&self, attempt: &Attempt, name: &str, claims: &Value, key: &str) -> Reply {
        let Attempt { cookie, query } = attempt;
        let code = provider::id_token(&self.issuer, &query["nonce"], name, claims, key);
        let url = format!("{}?state={}&code={code}", query["redirect_uri"], query["state"]);
        send("GET", &url, &[("cookie", cookie)], "")
    }

    fn try_sign_in(&self, name: &str, claims: Value) -> Reply {
        self.finish(&self.begin(""), name, &claims, provider::CLIENT_SECRET)
    }

    #[track_caller]
    fn sign_in(&self, name: &str, claims: Value) -> Browser {
        let reply = self.try_sign_in(name, claims);
        assert_eq!(reply.status, 303, "{}", reply.text());
        Browser::after(&self.console.url(), &reply)
    }

    /// Starts `console signin`, and gives it with its user code.
    fn ask_to_sign_in(&self, home: &Home) -> (Process, String) {
        let signing_in = home.spawn(&["console", "signin", &self.console.url(), "--no-browser"]);
        let code = wait_for("the link", || {
            Some(signing_in.err().split_once("user_code=")?.1.get(..9)?.to_owned())
        });
        (signing_in, code)
    }

    fn person(&self, name: &str) -> Person {
        let (browser, home) = (self.sign_in(name, json!({})), Home::new());
        let (signing_in, code) = self.ask_to_sign_in(&home);
        assert_eq!(browser.act(&format!("sign-ins/{code}/approve"), &[], "").status, 200);
        signing_in.finish().ok();
        Person { browser, home }
    }

    /// Has a person approve a machine with the runtime `fake`, and connects it.
    fn pair(&self, person: &Person, name: &str, flags: &str) -> Agent {
        let settings = "runtimes.fake.command = ['fake']\njobs.login_environment = false\nscans.models.m = { input = 10000.0, output = 0.0 }";
        let mut agent = Agent::new(&format!(
            "machine = '{name}'\n{settings}\npolicy.allow = ['agent.exec.command', 'agent.tools.filesystem']"
        ));
        agent.fake("fake", ACP_AGENT);
        agent.home.set("PATH", format!("{}:/usr/bin:/bin", agent.path("bin").display()));
        let (pairing, code) = agent.ask_to_pair(&self.console.url(), &[]);
        person.cli(&format!("approve {code} {flags}")).ok();
        pairing.finish().ok();
        agent.start();
        agent.await_link("connected");
        agent
    }
}

impl Person {
    /// The whole id of a job that they have started.
    fn job_id(&self, chosen: &str) -> String {
        self.get(&format!("jobs/{chosen}")).json()["id"].as_str().unwrap().into()
    }

    fn cli(&self, words: &str) -> Ran {
        self.home.run(&Vec::from_iter(["console"].into_iter().chain(words.split_whitespace())))
    }

    /// Runs a script as a prompt of the runtime `fake`.
    fn prompt(&self, flags: &str, script: &str) -> Ran {
        let (flags, prompt) =
            (format!("console run {flags} --runtime fake --prompt"), format!("do: {script}"));
        self.home.run(&Vec::from_iter(flags.split(' ').chain([&*prompt])))
    }

    fn get(&self, path: &str) -> Reply {
        self.browser.send("GET", path, "")
    }

    /// `words` are the arguments of `token add`.
    fn token(&self, words: &str) -> ApiClient {
        let token = self.cli(&format!("token add {words}")).ok().out().trim().into();
        ApiClient { url: self.browser.url.clone(), token }
    }
}
