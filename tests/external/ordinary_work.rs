//! Real tools in a confined job with no set-up, each downloading from a registry on loopback.

use std::{env, fs};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    rerun,
    sandbox::{job, machine, owner},
    support::{World, assert_has, files, read, serve_folder},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn with_registry() -> (World, String) {
    let rustup = env::var_os("RUSTUP_HOME")
        .map_or_else(|| env::home_dir().unwrap().join(".rustup"), Into::into);
    let world = machine("", &format!("env.RUSTUP_HOME = {rustup:?}"));
    let url = serve_folder(world.agent.path("registry"));
    world.agent.run(&["policy", "set", "local_network", url.split('/').nth(2).unwrap()]).ok();
    (world, url)
}

/// The script passes, and then again from a clean checkout with the registry gone.
fn passes_twice(world: &World, script: &str, saying: &str) {
    assert_has(job(world, "app", "workspace_write", script).ok().out(), saying);
    owner(&world.agent, "rm -rf registry repos/app/target repos/app/node_modules");
    assert_has(job(world, "app", "workspace_write", script).ok().out(), saying);
}

#[test]
fn cargo_test_downloads_from_the_owners_mirror_into_a_cache_of_its_own() {
    let (world, url) = with_registry();
    let agent = &world.agent;
    agent.write("dep-1.0.0/Cargo.toml", "package = { name = 'dep', version = '1.0.0' }");
    agent.write("dep-1.0.0/src/lib.rs", "pub const N: u8 = 7;");
    agent.write(
        "registry/config.json",
        json!({ "dl": format!("{url}/{{crate}}.crate") }).to_string(),
    );
    owner(agent, "tar -czf registry/dep.crate dep-1.0.0");
    let sum = hex::encode(Sha256::digest(fs::read(agent.path("registry/dep.crate")).unwrap()));
    agent.write(
        "registry/3/d/dep",
        json!({ "name": "dep", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum })
            .to_string(),
    );
    agent.write(
        ".cargo/config.toml",
        format!("source.crates-io.replace-with = 'm'\nsource.m.registry = 'sparse+{url}/'"),
    );
    agent.write(
        "repos/app/Cargo.toml",
        "package = { name = 'app', edition = '2024' }\ndependencies.dep = '1'",
    );
    agent.write("repos/app/src/lib.rs", "#[test] fn seven() { assert_eq!(dep::N, 7) }");
    passes_twice(&world, "cargo test", "1 passed");
    assert_eq!(files(&agent.path(".cargo")).len(), 1);
}

#[test]
fn npm_test_gets_the_owners_registry_and_not_the_owners_token() {
    let (world, url) = with_registry();
    let agent = &world.agent;
    agent.write("package/package.json", r#"{"name": "dep", "version": "1.0.0", "bin": "cli.js"}"#);
    agent.write("package/cli.js", "#!/usr/bin/env node\nconsole.log('dep ran')");
    owner(agent, "mkdir registry; tar -czf registry/dep.tgz package");
    let integrity = format!(
        "sha256-{}",
        STANDARD.encode(Sha256::digest(fs::read(agent.path("registry/dep.tgz")).unwrap()))
    );
    let version = json!({ "name": "dep", "version": "1.0.0", "bin": { "dep": "cli.js" }, "dist": { "tarball": format!("{url}/dep.tgz"), "integrity": integrity } });
    agent.write("registry/dep", json!({ "name": "dep", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } }).to_string());
    agent.write(".npmrc", format!("registry = {url}/\r\n//127.0.0.1/:_authToken=made-up\r\n"));
    agent.write(
        "repos/app/package.json",
        r#"{"dependencies": {"dep": "1"}, "scripts": {"test": "dep"}}"#,
    );
    passes_twice(
        &world,
        "! grep made-up ~/.npmrc || exit 9; npm install --no-audit; npm test",
        "dep ran",
    );
    assert!(!agent.path(".npm").exists());
}

#[test]
fn pytest_is_installed_and_runs() {
    let (world, url) = with_registry();
    crate::support::copy_tree(
        format!("{ROOT}/target/tools/wheels").as_ref(),
        &world.agent.path("registry"),
    );
    let wheels: Vec<_> = files(&world.agent.path("registry"))
        .iter()
        .map(|it| format!("{url}/{}", it.file_name().unwrap().display()))
        .collect();
    world.agent.write(
        "repos/app/test_app.py",
        "def test_it(tmp_path):\n    (tmp_path / 'a').write_text('b')\n",
    );
    let script = format!(
        "test -d .venv || {{ python3 -m venv .venv; .venv/bin/pip install --no-index {}; }}; .venv/bin/pytest",
        wheels.join(" ")
    );
    passes_twice(&world, &script, "1 passed");
}

#[test]
fn claude_code_reaches_its_model_and_writes_only_in_its_repository() {
    let (home, stub) =
        (tempfile::tempdir().unwrap(), format!("{ROOT}/tests/external/tools/with_model_stub.py"));
    rerun::under(
        &["unshare", "-Urn", "env", &format!("HOME={}", home.path().display()), &stub],
        || {
            let mut world = machine("", "policy.max_permission = 'workspace_write'");
            let settings = env::vars().filter(|(name, _)| {
                ["ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "CLAUDE_CODE_DISABLE", "DISABLE_"]
                    .iter()
                    .any(|it| name.starts_with(it))
            });
            world.agent.home.env.extend(settings);
            world.agent.home.set("PATH", format!("{ROOT}/target/tools/runtimes/bin:/usr/bin:/bin"));
            world.agent.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash"]}}"#);
            world.agent.write(".claude/projects/.keep", "");
            world.agent.write(".ssh/id", "the-key");
            world.agent.restart();
            // In a script, where Claude Code's own checks cannot see it.
            world.agent.write("repos/app/try", "echo made > inside; touch ~/outside ~/.claude/settings.local.json; cat ~/.ssh/id; true");
            let prompt = "run: sh try";
            let input =
                json!({ "repo": "app", "prompt": prompt, "permissionMode": "bypassPermissions" });
            let id = world.call("exec.claude", input)["jobId"].take();
            let said = world.follow(id.as_str().unwrap()).ok().out();
            assert_has(&said, ".ssh/id: No such file");
            assert!(!world.agent.path(".claude/settings.local.json").exists());
            assert!(!said.contains("the-key") && !world.agent.path("outside").exists(), "{said}");
            assert_eq!(read(world.agent.path("repos/app/inside")), "made\n");
            assert!(files(&world.agent.path(".claude/projects")).len() > 1);
        },
    );
}
