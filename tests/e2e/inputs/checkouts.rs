//! `--ref`, and `--repo` with a URL.

use std::fs;

use crate::support::{Origin, World, assert_has, files, read};

const SHOW: &str = "git rev-parse HEAD; git status --porcelain --ignored";

fn allowing_urls() -> (World, String) {
    let world = World::new();
    let base = format!("file://{}", world.agent.path("").display());
    world.agent.configure(&format!("policy.repo_urls = ['{base}*']"));
    (world, base)
}

#[test]
fn a_ref_runs_in_a_clean_checkout_and_leaves_the_owners_alone() {
    let world = World::new();
    let origin = Origin::new(&world.agent);
    let app = origin.clone_as("app");
    let first = origin.git(&app, "rev-parse HEAD");
    origin.git(&app, "tag v1");
    origin.commit_in(&app);
    fs::write(app.join("file"), "the owner's edit").unwrap();
    fs::write(app.join("untracked"), "").unwrap();
    let state =
        || ["status --porcelain", "for-each-ref", "worktree list"].map(|it| origin.git(&app, it));
    let before = state();

    for revision in [&first, &first[..9], "v1", "origin/trunk", "HEAD~1"] {
        let script = format!("{SHOW}; echo job > file; git checkout -qb made");
        let ran = world.sh_with(&format!("--repo app --ref {revision}"), &script).ok();
        assert_eq!(ran.out(), format!("{first}\n"), "{revision}");
    }
    assert_eq!((state(), read(app.join("file"))), (before, "the owner's edit".into()));
    world.sh_with("--repo app --ref v1 --id j", "true").ok();
    assert_eq!(world.job("j")["commit"], first);
    world.sh_with("--repo app --ref nowhere", "true").fails(125, "cannot check out nowhere");
    world.sh_with("--repo app --ref=--upload-pack=x", "true").fails(125, "a branch or a tag");
}

#[test]
fn a_commit_that_the_machine_lacks_is_fetched_if_its_owner_allows_pulls() {
    let world = World::new();
    let origin = Origin::new(&world.agent);
    let app = origin.clone_as("app");
    let (before, new) = (origin.git(&app, "for-each-ref"), origin.commit());
    let flags = format!("--repo app --ref {new}");
    world.agent.configure("policy.deny = ['agent.git.pull']");
    world.sh_with(&flags, "true").fails(125, "agent.git.pull");
    world.agent.configure("");
    assert_eq!(world.sh_with(&flags, SHOW).ok().out(), format!("{new}\n"));
    assert_eq!(origin.git(&app, "for-each-ref"), before);
}

#[test]
fn a_url_is_cloned_only_if_the_policy_allows_it_and_then_through_a_cache() {
    let world = World::new();
    let origin = Origin::new(&world.agent);
    let first = origin.commit();
    let url = format!("file://{}", world.agent.path("origin").display());
    let flags = format!("--repo {url}");
    world.sh_with(&flags, "true").fails(125, "policy set repo_urls --add");
    world.agent.run(&["policy", "set", "repo_urls", "--add", &url]).ok();
    assert_eq!(world.sh_with(&flags, SHOW).ok().out(), format!("{first}\n"));

    // What one job does to its checkout does not reach the next.
    world
        .sh_with(&flags, "chmod -R u+w .git; find .git/objects -type f -exec truncate -s 0 {} +")
        .ok();
    let second = origin.commit();
    assert_eq!(
        world.sh_with(&format!("{flags} --ref trunk"), SHOW).ok().out(),
        format!("{second}\n")
    );

    assert_eq!(
        world.sh_with(&format!("{flags} --ref HEAD~1"), SHOW).ok().out(),
        format!("{first}\n")
    );

    fs::rename(world.agent.path("origin"), world.agent.path("gone")).unwrap();
    assert_eq!(
        world.sh_with(&format!("{flags} --ref {first}"), SHOW).ok().out(),
        format!("{first}\n")
    );
    // A branch may have moved, so the cache cannot answer for it.
    world.sh_with(&format!("{flags} --ref trunk"), "true").fails(125, "cannot check out trunk");
}

#[test]
fn a_url_with_a_login_or_a_way_out_is_refused() {
    let (world, base) = allowing_urls();
    world
        .sh_with("--repo https://me:hunter22@git.example/a/b", "true")
        .fails(125, "cannot hold a login");
    world.sh_with(&format!("--repo {base}../elsewhere"), "true").fails(125, "not a plain");
    world.sh_with("--repo ext::sh/x", "true").fails(125, "not a plain");
    assert_eq!(world.console.cli(&["jobs", "--json"]).ok().out().trim(), "[]");
}

#[test]
fn a_commit_cannot_make_one_of_the_owners_filters_run_its_code() {
    let (world, base) = allowing_urls();
    let (origin, top) = (Origin::new(&world.agent), world.agent.path("origin"));
    world.agent.write("origin/.gitattributes", "file filter=demo");
    world.agent.write("origin/a-filter.sh", "touch ~/ran; cat");
    origin.git(&top, "add .");
    origin.commit();
    origin.clone_as("app");
    let config = read(world.agent.path(".gitconfig"));
    world.agent.write(
        ".gitconfig",
        config + "[filter \"demo\"]\nsmudge = sh a-filter.sh\nrequired = true\n",
    );
    for repo in ["app".into(), format!("{base}origin")] {
        let ran = world.sh_with(&format!("--repo {repo} --ref trunk"), "cat file").ok();
        assert_has(ran.err(), "git's filter demo was not run");
        assert_eq!(ran.out(), read(top.join("file")));
    }
    assert!(!world.agent.path("ran").exists());
}

#[test]
fn a_damaged_cache_is_made_again() {
    let (world, base) = allowing_urls();
    let commit = Origin::new(&world.agent).commit();
    let flags = format!("--repo {base}origin");
    world.sh_with(&flags, "true").ok();
    for path in files(&world.agent.state().join("mirrors")) {
        fs::remove_file(&path).unwrap();
        fs::write(path, "").unwrap();
    }
    assert_eq!(world.sh_with(&flags, SHOW).ok().out(), format!("{commit}\n"));
}

#[test]
fn submodules_are_checked_out_as_far_as_the_policy_allows_their_urls() {
    let (world, base) = allowing_urls();
    let (origin, home) = (Origin::new(&world.agent), world.agent.path(""));
    origin.git(&home, "clone -q origin library");
    let top = world.agent.path("origin");
    origin.git(&top, "-c protocol.file.allow=always submodule -q add ../library lib");
    origin.commit();
    let flags = format!("--repo {base}origin");
    assert_eq!(world.sh_with(&flags, "cat lib/file").ok().out(), read(home.join("library/file")));

    world.agent.configure(&format!("policy.repo_urls = ['{base}origin']"));
    let ran = world.sh_with(&flags, "ls -A lib").ok();
    assert_eq!(ran.out(), "");
    assert_has(ran.err(), "the submodule lib is empty");
}
