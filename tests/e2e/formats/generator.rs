//! Makes a fixture with the real binary.

use std::{env, fs, path::Path};

use rusqlite::Connection;
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::{
    JOB, MACHINE_TOKEN, MCP_TOKEN, SCHEDULE, SETTINGS, assertions, edit, fixtures, json_in,
};
use crate::support::{World, copy_tree, files, read};

/// Retention counts from this, so that nothing ages out however old a fixture gets.
const YEAR_3000: i64 = 32_503_680_000_000;

#[test]
fn todays_formats_have_a_fixture() {
    let draft = TempDir::new().unwrap();
    let name = make(draft.path());
    assertions::assert_whole(draft.path());
    let kept = fixtures().join(&name);
    if env::var_os("AC_ADD_FIXTURE").is_some_and(|value| value == "1") {
        fs::create_dir(&kept).unwrap_or_else(|error| panic!("{name} is not replaced: {error}"));
        copy_tree(draft.path(), &kept);
    }
    assert!(
        kept.exists(),
        "add {name} with `AC_ADD_FIXTURE=1 cargo test --test e2e todays_formats`"
    );
}

/// Gives the fixture's name, which lists the versions of its formats.
fn make(fixture: &Path) -> String {
    let mut world = World::with(SETTINGS);
    world.console.cli(&["call", "box", "jobs.start", JOB, "--id", "j"]).ok();
    world.follow("j").code(3);
    world.console.cli(&["call", "box", "schedules.add", SCHEDULE, "--id", "add"]).ok();
    let ada = ["agent", "add", "ada", "--runtime", "claude", "--system-prompt", "Be brief."];
    world.console.cli(&ada).ok();
    let issued = world.agent.add_token("reader", &["--read-only", "--rpm", "600"]);
    world.agent.await_no_job_processes();
    world.agent.kill();
    world.console.kill();

    let (state, data) = (world.agent.state(), world.console.path("data"));
    let [agent, console] = ["agent", "console"].map(|part| fixture.join(part));
    for (from, to, names) in [
        (&state, &agent, &["jobs", "credential.json", "tokens.json"][..]),
        (&data, &console, &["logs"]),
    ] {
        fs::create_dir(to).unwrap();
        names.iter().for_each(|name| copy_tree(&from.join(name), &to.join(name)));
    }
    // A supervisor leaves its socket, which git cannot hold.
    files(fixture).iter().filter(|it| !it.is_file()).for_each(|it| fs::remove_file(it).unwrap());
    let (credential, tokens) = (agent.join("credential.json"), agent.join("tokens.json"));
    let machine_token = json_in(&credential)["token"].take();
    edit(&credential, |it| {
        it["token"] = json!(MACHINE_TOKEN);
        it["access"]["url"] = json!("https://console.invalid/");
    });
    edit(&tokens, |it| it["tokens"][0]["hash"] = json!(hex::encode(Sha256::digest(MCP_TOKEN))));
    let changes = format!(
        "UPDATE journal SET place = 'elsewhere', exact_place = 'elsewhere';
         UPDATE jobs SET ended_at = {YEAR_3000};
         UPDATE receipts SET dated = {YEAR_3000}"
    );
    let journal = export(&state, &agent, "journal.db", &changes);
    let changes = format!(
        "UPDATE console SET place = 'elsewhere';
         UPDATE jobs SET ended_at = {YEAR_3000};
         UPDATE machines SET profile = json_set(profile, '$.hostname', 'box');
         UPDATE credentials SET hash = x'{}'",
        hex::encode(Sha256::digest(MACHINE_TOKEN))
    );
    let database = export(&data, &console, "console.db", &changes);

    let [agent_home, console_home] = [world.agent.path(""), world.console.path("")];
    assert_nowhere_in(
        fixture,
        &[
            agent_home.to_str().unwrap().trim_end_matches('/'),
            console_home.to_str().unwrap().trim_end_matches('/'),
            env!("CARGO_MANIFEST_DIR"),
            read("/etc/machine-id").trim(),
            machine_token.as_str().unwrap(),
            issued["token"].as_str().unwrap(),
            &world.console.token(),
        ],
    );

    let header = fs::read(&world.agent.segment_files()[0]).unwrap();
    let segments = u16::from_le_bytes([header[4], header[5]]);
    let [credential, tokens] =
        [credential, tokens].map(|it| json_in(&it)["format"]["version"].take());
    format!(
        "journal{journal}-segments{segments}-credential{credential}-tokens{tokens}-console{database}"
    )
}

/// Copies a database after a change, in the smallest pages, and gives its format's version.
fn export(from: &Path, to: &Path, name: &str, change: &str) -> u16 {
    let database = Connection::open(from.join(name)).unwrap();
    database.execute_batch(&format!("{change}; PRAGMA page_size = 512")).unwrap();
    database.execute("VACUUM INTO ?", [to.join(name).to_str()]).unwrap();
    database.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).unwrap() as u16
}

fn assert_nowhere_in(fixture: &Path, private: &[&str]) {
    for file in files(fixture) {
        let content = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        for text in private.iter().filter(|text| !text.is_empty()) {
            assert!(!content.contains(text), "{} has {text}", file.display());
        }
    }
}
