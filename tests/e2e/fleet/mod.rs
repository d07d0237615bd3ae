//! The console as a server for several people and machines.

mod actions;
mod agents;
mod backup_and_metrics;
mod config_file;
mod dispatch;
mod fake_machine;
mod features;
mod gaps;
mod hostile;
mod limited_roles;
mod limits;
mod logs;
mod notifiers;
mod once;
mod proxies;
mod queue;
mod records;
mod retention;
mod retries;
mod roles;
mod secrets;
mod skills;
mod team;
mod tokens;
mod verb_roles;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::Value;

use crate::{
    http::{Reply, SignInForm, post_form, send},
    support::{Agent, Console, Ran, World, read},
};

/// What a console may allocate in the tests of its limits. Past it, the process dies.
const MEMORY_CAP: u64 = 512 << 20;

/// Someone with a token.
struct ApiClient {
    url: String,
    token: String,
}

/// A browser. With an empty cookie it is signed out.
struct Browser {
    url: String,
    cookie: String,
    form_token: String,
}

impl ApiClient {
    fn owner(console: &Console) -> Self {
        Self { url: console.url(), token: console.token() }
    }

    /// `words` are the arguments of `console token add`.
    fn new(console: &Console, words: &str) -> Self {
        let token = cli(console, &format!("token add {words}")).ok().out().trim().into();
        Self { url: console.url(), token }
    }

    fn send(&self, method: &str, path: &str, body: &str) -> Reply {
        let bearer = format!("Bearer {}", self.token);
        send(method, &format!("{}/api/{path}", self.url), &[("authorization", &bearer)], body)
    }

    fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, &body.to_string())
    }

    fn cli(&self, console: &Console, words: &str) -> Ran {
        let mut command = console.command(&["console"]);
        command.args(words.split_whitespace());
        command.env("AC_CONSOLE_URL", &self.url).env("AC_CONSOLE_TOKEN", &self.token);
        console.home.start(&mut command).finish()
    }

    fn try_sign_in(&self) -> Reply {
        SignInForm::at(&format!("{}/login", self.url)).submit(&[("token", &self.token)], &[])
    }

    fn sign_in(&self) -> Browser {
        Browser::after(&self.url, &self.try_sign_in())
    }
}

impl Browser {
    fn signed_out(console: &Console) -> Self {
        Self { url: console.url(), cookie: String::new(), form_token: String::new() }
    }

    fn after(url: &str, sign_in: &Reply) -> Self {
        let cookie = sign_in.header("set-cookie").split_once(';').unwrap().0.into();
        let browser = Self { url: url.into(), cookie, form_token: String::new() };
        let page = browser.get("").text();
        let form_token = page.split_once(r#"name="form-token" content=""#).unwrap().1[..64].into();
        Self { form_token, ..browser }
    }

    fn get(&self, page: &str) -> Reply {
        send("GET", &format!("{}/{page}", self.url), &[("cookie", &self.cookie)], "")
    }

    fn submit(&self, page: &str, fields: &[(&str, &str)]) -> Reply {
        let form = [&[("form_token", &*self.form_token)], fields].concat();
        post_form(&format!("{}/{page}", self.url), &self.cookie, &form)
    }

    /// Posts an action as the pages' script does.
    fn act(&self, path: &str, further: &[(&str, &str)], body: &str) -> Reply {
        let headers = [&[("cookie", &*self.cookie), ("x-form-token", &self.form_token)], further];
        send("POST", &format!("{}/act/{path}", self.url), &headers.concat(), body)
    }

    /// Calls the API with the session's cookie.
    fn send(&self, method: &str, path: &str, body: &str) -> Reply {
        let headers = [("cookie", &*self.cookie), ("x-form-token", &self.form_token)];
        send(method, &format!("{}/api/{path}", self.url), &headers, body)
    }
}

fn cli(console: &Console, words: &str) -> Ran {
    console.cli(&words.split_whitespace().collect::<Vec<_>>())
}

/// Pairs a machine by `console enrol` with these flags, and connects it.
fn join(console: &Console, name: &str, flags: &str, settings: &str) -> Agent {
    let mut agent = Agent::new(&format!("machine = '{name}'\n{settings}"));
    pair(console, &agent, &cli(console, &format!("enrol {flags}")).ok().out()).ok();
    agent.start();
    await_presence(console, name, true);
    agent
}

fn pair(console: &Console, agent: &Agent, token: &str) -> Ran {
    agent.run_with_input(&["pair", "--console", &console.url(), "--token-stdin"], token.as_bytes())
}

fn await_presence(console: &Console, name: &str, online: bool) {
    crate::support::wait_until("a machine to come or go", || {
        ApiClient::owner(console).get(&format!("machines/{name}")).json()["online"] == online
    });
}

/// A world whose console is served with these flags.
fn served_with(flags: &[&str]) -> World {
    let console = Console::new(flags);
    World { agent: join(&console, "box", "", ""), console }
}

fn capped_console() -> Console {
    let console = Console::new(&[]);
    let pid = Pid::from_raw(console.address["pid"].as_i64().unwrap().try_into().unwrap());
    let cap = Rlimit { current: Some(MEMORY_CAP), maximum: Some(MEMORY_CAP) };
    prlimit(Some(pid.unwrap()), Resource::Data, cap).unwrap();
    console
}

/// The console still answers, has never panicked, and has never held this much besides its program.
#[track_caller]
fn assert_unharmed(console: &Console, max_mib: u64) {
    assert_eq!(ApiClient::owner(console).get("machines").status, 200);
    assert!(!console.log().contains("panicked"), "{}", console.log());
    let status = read(format!("/proc/{}/status", console.address["pid"]));
    let kib = |name| -> u64 {
        status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let mib = (kib("VmHWM:") - kib("RssFile:")) >> 10;
    assert!(mib < max_mib, "its peak RSS is {mib} MiB");
}

/// One text field of each item of a list.
#[track_caller]
fn column(list: &Value, field: &str) -> Vec<String> {
    let items = list.as_array().unwrap_or_else(|| panic!("not a list: {list}"));
    items.iter().map(|item| item[field].as_str().unwrap().into()).collect()
}
