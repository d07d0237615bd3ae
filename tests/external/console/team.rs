//! People who sign in through a real OpenID Connect provider, and their chat clients.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{Browser, IS_IDLE, join, message_by};
use crate::{
    rerun,
    support::{Agent, Console, Home, Process, ToolResult, assert_has, wait_for},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const CLIENT_SECRET: &str = "a made-up secret: with/signs+to%escape";
const SIGN_IN: &str = "Sign in with 127.0.0.1";

struct Team {
    console: Console,
    provider: Process,
    issuer: String,
    home: Home,
}

fn node(home: &Home, script: &str) -> Command {
    let mut command = home.program(&format!("{ROOT}/target/tools/node/bin/node"));
    command
        .arg(format!("{ROOT}/tests/external/tools/{script}"))
        .arg(format!("{ROOT}/target/tools"));
    command
}

impl Team {
    /// The group `eng`, which has everyone, is admitted with a role.
    fn new(role: &str) -> Self {
        let home = Home::new();
        let provider =
            home.start(node(&home, "oidc-provider.mjs").arg(CLIENT_SECRET).stdin(Stdio::piped()));
        let issuer = provider.first_json_line()["issuer"].as_str().unwrap().to_owned();
        home.write("secret", CLIENT_SECRET);
        let settings = "oidc-client-id = 'console'\noidc-client-secret-file = 'secret'\noidc-scope = ['groups']";
        let file = home.write("console.toml", format!("oidc-issuer = '{issuer}'\n{settings}"));
        let console = Console::new(&["--config", &file]);
        console.cli(&["people", "admit", "group:eng", "--role", role]).ok();
        let mut team = Self { console, provider, issuer, home };
        team.set_provider(json!({}));
        team
    }

    /// `oidc-provider.mjs` describes the settings.
    fn set_provider(&mut self, mut settings: Value) {
        settings["redirect"] = format!("{}/callback", self.console.url()).into();
        settings["after"] = self.provider.out().len().into();
        self.provider.type_line(&settings.to_string());
        self.provider.await_out(&settings.to_string());
    }

    fn browser(&self) -> Browser {
        let mut page = Browser::new(&self.console.url());
        page.expect_site(&self.issuer);
        page
    }

    fn signed_in(&self, name: &str) -> Browser {
        let mut page = self.browser();
        sign_in(page.open(""), name).see("Sign out");
        page
    }
}

#[track_caller]
fn sign_in<'a>(page: &'a mut Browser, name: &str) -> &'a mut Browser {
    page.press(SIGN_IN).fill("Account", name).press("Continue")
}

#[test]
fn only_a_valid_token_of_a_verified_address_signs_in_and_each_refusal_says_why() {
    rerun::offline(|| {
        let mut team = Team::new("viewer");
        let mut page = team.browser();
        team.set_provider(json!({ "down": true }));
        page.open("jobs?status=failed#top").audit("sign-in-provider").press(SIGN_IN);
        page.see("The provider cannot be used now").audit("provider-down");

        let invalid = "gave an ID token that is not valid";
        for (settings, name, refusal, logged) in [
            (json!({ "claims": { "exp": 1 } }), "ada", invalid, "Expired"),
            (json!({ "claims": { "aud": "other" } }), "ada", invalid, "audience"),
            (json!({}), "unverified", "has not verified your address", ""),
            (json!({ "rotate": true, "oldKey": true }), "ada", invalid, "No matching key"),
        ] {
            team.set_provider(settings);
            sign_in(&mut page, name).see(refusal);
            assert_has(team.console.log(), logged);
        }
        team.set_provider(json!({}));
        page.press(SIGN_IN).press("Decline").see("did not sign you in");
        assert_eq!(team.console.operator().get("people").json(), json!([]));

        // The console has just seen the old key.
        team.set_provider(json!({ "rotate": true }));
        sign_in(&mut page, "ada").see("Sign out ada");
        assert_eq!(page.read("location.search + location.hash"), "?status=failed#top");

        // Neither a session nor a token needs the provider.
        team.set_provider(json!({ "down": true }));
        page.reload().press("Sign out ada").press("Use a token").sign_in(&team.console.token());
        assert!(!team.console.log().contains(CLIENT_SECRET));
    });
}

#[test]
fn people_are_admitted_and_removed_and_a_command_line_is_signed_in_by_keyboard() {
    rerun::offline(|| {
        let team = Team::new("viewer");
        let _agent = join(&team.console, "build-01", "");
        team.console.cli(&["people", "admit", "boss@example.com", "--role", "owner"]).ok();
        let mut boss = team.signed_in("boss");
        boss.keyboard_only().press("Settings").press("People").fill("Who", "ada").press("Admit");
        boss.until(&format!("{}?.includes('not an email address')", message_by("[name=who]")));
        boss.fill("Who", "ada@example.com").choose("Role", "operator");
        boss.fill("Or on the machines", "build-01")
            .fill("Daily budget in dollars", "20")
            .press("Admit");
        boss.see("operator on build-01").until(IS_IDLE);

        let signing_in =
            team.home.spawn(&["console", "signin", &team.console.url(), "--no-browser"]);
        let link = wait_for("the link", || {
            signing_in
                .err()
                .split_whitespace()
                .find(|it| it.contains("user_code="))
                .map(String::from)
        });
        let mut ada = team.browser();
        sign_in(ada.visit(&link), "ada").see("Asking from").audit("command-line");
        ada.keyboard_only().press("Approve").see("is signed in.");
        signing_in.finish().ok();
        team.home.run(&["console", "run", "build-01", "--", "true"]).ok();

        ada.press("Settings")
            .fill("Name", "script")
            .press("Make a token")
            .see("This is the token script.");
        ada.see("A command line").until(IS_IDLE).audit("settings-person");
        ada.press("End").see("The session has ended.");
        team.home.run(&["console", "jobs"]).fails(1, "your session has ended");

        boss.until("document.querySelectorAll('#people tbody tr').length == 2").audit("people");
        boss.confirm("Withdraw")
            .see("Withdrawn.")
            .confirm("Remove")
            .see("Removed ada@example.com.");
        ada.press("Sign in again");
        ada.press(SIGN_IN).see("this console does not admit you").audit("not-admitted");
    });
}

#[test]
fn a_laptop_is_paired_privately_and_shared_by_keyboard() {
    rerun::offline(|| {
        let team = Team::new("owner");
        let (mut ada, mut bo) = (team.signed_in("ada"), team.signed_in("bo"));
        let mut laptop = Agent::new("machine = 'laptop'");
        let (pairing, code) = laptop.ask_to_pair(&team.console.url(), &[]);
        ada.keyboard_only()
            .fill("Pairing code", &code)
            .key("Enter")
            .see("It will be private to you");
        ada.audit("pairing-private").press("Approve");
        pairing.finish().ok();
        laptop.start();
        ada.see("1 of 1 online")
            .audit("machines-private")
            .press("laptop@ada")
            .see("Nobody else can see");
        bo.open("machine?id=laptop@ada").see("you cannot see its jobs").audit("machine-of-another");

        ada.fill("Share with", "bo@example.com").choose("As", "viewer").press("Share");
        ada.see("except to these people").until(IS_IDLE).audit("machine-shared");
        bo.see("except to these people");
        ada.press("Stop sharing").see("No longer shared");
        bo.see("you cannot see its jobs");
        ada.confirm("Share with the whole console")
            .press("Make it private")
            .see("is private again");
    });
}

#[test]
fn the_official_mcp_sdk_completes_oauth_and_calls_a_tool() {
    rerun::offline(|| {
        let team = Team::new("operator");
        let agent = join(&team.console, "laptop", "policy.allow = ['agent.tools.filesystem']");
        let path = agent.write("work/note.txt", "MARK-note");
        let issued = agent.add_token("chat", &["--oauth", "--paths", "work"]);
        let call = json!({ "name": "read_file", "arguments": { "path": path } }).to_string();
        let mut page = team.browser();
        for version in ["1", "2"] {
            let arguments = [version, issued["console"].as_str().unwrap(), &call];
            let client = team.home.start(node(&team.home, "mcp-oauth-client.mjs").args(arguments));
            let asked = client.first_json_line();
            page.expect_site(asked["redirect"].as_str().unwrap())
                .visit(asked["link"].as_str().unwrap());
            if version == "1" {
                sign_in(&mut page, "ada").keyboard_only();
            }
            page.see("Let Example chat use laptop?").see("read_file").audit("mcp-consent");
            page.press("Allow").see("You can go back to the chat.");
            let printed = client.finish().ok().out();
            let outcome = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
            assert_has(ToolResult::of(&outcome).ok(), "MARK-note");
        }
        page.open("settings").see("A chat client for laptop");
    });
}
