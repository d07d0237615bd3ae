//! A page in a headless Chromium, used by the names that a screen reader would give.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Stdio},
};

use serde_json::{Value, json};

use crate::support::Home;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Browser {
    driver: Child,
    answers: BufReader<ChildStdout>,
    site: String,
    _home: Home,
}

impl Browser {
    /// With `AC_SCREENSHOTS` set to a folder, each audited page is pictured there.
    pub fn new(site: &str) -> Self {
        let home = Home::new();
        let mut command = home.program("node");
        command.arg(format!("{ROOT}/tests/external/tools/browser.mjs"));
        command.arg(format!("{ROOT}/target/tools")).args(env::var_os("AC_SCREENSHOTS"));
        let mut driver = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(driver.stdout.take().unwrap());
        Self { driver, answers, site: site.into(), _home: home }
    }

    #[track_caller]
    pub fn sign_in(&mut self, token: &str) -> &mut Self {
        self.fill("Token", token).press("Sign in").see("Sign out")
    }

    #[track_caller]
    pub fn open(&mut self, page: &str) -> &mut Self {
        self.visit(&format!("{}/{page}", self.site))
    }

    /// Lets the browser be sent to another site.
    #[track_caller]
    pub fn expect_site(&mut self, url: &str) -> &mut Self {
        self.act(json!(["expectSite", url]))
    }

    /// Opens a whole URL, such as one that a command has printed.
    #[track_caller]
    pub fn visit(&mut self, url: &str) -> &mut Self {
        self.act(json!(["open", url]))
    }

    /// From now on, pressing, filling, choosing and ticking use the keyboard alone.
    #[track_caller]
    pub fn keyboard_only(&mut self) -> &mut Self {
        self.act(json!(["keyboardOnly"]))
    }

    #[track_caller]
    pub fn press(&mut self, name: &str) -> &mut Self {
        self.act(json!(["press", name]))
    }

    #[track_caller]
    pub fn fill(&mut self, label: &str, text: &str) -> &mut Self {
        self.act(json!(["fill", label, text]))
    }

    #[track_caller]
    pub fn choose(&mut self, label: &str, value: &str) -> &mut Self {
        self.act(json!(["choose", label, value]))
    }

    #[track_caller]
    pub fn tick(&mut self, label: &str) -> &mut Self {
        self.act(json!(["tick", label]))
    }

    /// Chooses a file or a folder.
    #[track_caller]
    pub fn attach(&mut self, label: &str, path: &Path) -> &mut Self {
        self.act(json!(["attach", label, path]))
    }

    #[track_caller]
    pub fn key(&mut self, key: &str) -> &mut Self {
        self.act(json!(["key", key]))
    }

    /// Clicks twice on one spot, whatever is there by the second click.
    #[track_caller]
    pub fn double_click(&mut self, name: &str) -> &mut Self {
        self.act(json!(["doubleClick", name]))
    }

    #[track_caller]
    pub fn tap(&mut self, name: &str) -> &mut Self {
        self.act(json!(["tap", name]))
    }

    /// Taps the spot of the last tap.
    #[track_caller]
    pub fn tap_again(&mut self) -> &mut Self {
        self.act(json!(["tap"]))
    }

    #[track_caller]
    pub fn point_at(&mut self, name: &str) -> &mut Self {
        self.act(json!(["pointAt", name]))
    }

    /// Takes the pointer off any control, so that one which no longer applies can go.
    #[track_caller]
    pub fn point_away(&mut self) -> &mut Self {
        self.act(json!(["pointAway"]))
    }

    /// Moves the focus to a control by the Tab key alone. Fails unless the focus can be seen there.
    #[track_caller]
    pub fn tab_to(&mut self, name: &str) -> &mut Self {
        self.act(json!(["tabTo", name]))
    }

    #[track_caller]
    pub fn type_text(&mut self, text: &str) -> &mut Self {
        self.act(json!(["type", text]))
    }

    #[track_caller]
    pub fn back(&mut self) -> &mut Self {
        self.act(json!(["back"]))
    }

    #[track_caller]
    pub fn reload(&mut self) -> &mut Self {
        self.act(json!(["reload"]))
    }

    /// Switches to a tab, which is opened if it is new. The first is 0.
    #[track_caller]
    pub fn tab(&mut self, number: usize) -> &mut Self {
        self.act(json!(["tab", number]))
    }

    #[track_caller]
    pub fn resize(&mut self, width: u32) -> &mut Self {
        self.act(json!(["resize", width]))
    }

    /// Holds the replies to this tab's requests whose address matches, until [`Self::release`].
    #[track_caller]
    pub fn hold_replies(&mut self, pattern: &str) -> &mut Self {
        self.act(json!(["holdReplies", pattern]))
    }

    #[track_caller]
    pub fn release(&mut self) -> &mut Self {
        self.act(json!(["release"]))
    }

    /// Lets the next action reach the console, and loses its reply.
    #[track_caller]
    pub fn lose_reply(&mut self) -> &mut Self {
        self.act(json!(["loseReply"]))
    }

    /// Presses a button that asks first, and agrees.
    #[track_caller]
    pub fn confirm(&mut self, name: &str) -> &mut Self {
        self.press(name).until("!!document.querySelector('dialog[open]')").press(name)
    }

    /// Waits for some text to be visible.
    #[track_caller]
    pub fn see(&mut self, text: &str) -> &mut Self {
        self.act(json!(["see", text]))
    }

    /// Waits for a script's expression to be true.
    #[track_caller]
    pub fn until(&mut self, expression: &str) -> &mut Self {
        self.act(json!(["until", expression]))
    }

    #[track_caller]
    pub fn read(&mut self, expression: &str) -> Value {
        self.ask(json!(["read", expression]))
    }

    /// Fails on any axe-core finding, a page wider than a phone, a script's error, a breach of
    /// the page's policy or a request to another site.
    #[track_caller]
    pub fn audit(&mut self, name: &str) -> &mut Self {
        assert_eq!(self.ask(json!(["audit", name])), json!([]));
        self
    }

    #[track_caller]
    fn act(&mut self, step: Value) -> &mut Self {
        self.ask(step);
        self
    }

    #[track_caller]
    fn ask(&mut self, step: Value) -> Value {
        writeln!(self.driver.stdin.as_ref().unwrap(), "{step}").unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let mut answer: Value =
            serde_json::from_str(&line).expect("the browser is missing; use tests/external/run");
        assert!(answer["error"].is_null(), "{step}: {}", answer["error"].as_str().unwrap());
        answer["value"].take()
    }
}

impl Drop for Browser {
    /// The driver closes Chromium at the end of its input, which waiting brings about.
    fn drop(&mut self) {
        let _ = self.driver.wait();
    }
}
