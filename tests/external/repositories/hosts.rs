//! Servers other than GitHub: the real Gitea, and the message that GitLab prints for a push.

use std::net::{TcpListener, TcpStream};

use serde_json::json;

use super::{
    WITH_LFS, assert_clone_equals_diff, branch, install, job, machine_with, pr, serve_home_over_ssh,
};
use crate::{
    sandbox::owner,
    support::{assert_has, http, wait_until},
};

/// Gitea does not run as root.
const GITEA: &str = "unshare --user --map-user=65534 --map-group=65534 \
    env USER=nobody HOME=$HOME/gitea gitea --config $HOME/gitea/app.ini";

#[test]
fn a_fork_on_gitea_gets_its_large_files_over_an_ssh_alias_and_a_link_that_works() {
    let world = machine_with("", &[WITH_LFS], |agent| install(agent, "gitea"));
    let agent = &world.agent;
    let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [web, ssh] = ports.map(|it| it.local_addr().unwrap().port());
    let settings = include_str!("gitea.ini").replace("WEB", &web.to_string());
    let settings = settings.replace("FOLDER", &agent.path("gitea").to_string_lossy());
    agent.write("gitea/app.ini", settings.replace("SHELL", &ssh.to_string()));
    let _gitea = agent.home.start(agent.program("sh").args(["-c", &format!("exec {GITEA} web")]));
    wait_until("Gitea", || {
        [web, ssh].iter().all(|&it| TcpStream::connect(("127.0.0.1", it)).is_ok())
    });

    let root = format!("http://127.0.0.1:{web}");
    let [team, me] = ["team", "me"].map(|name| {
        let user = format!("--username {name} --email {name}@example.invalid --random-password");
        let create =
            format!("{GITEA} admin user create {user} --must-change-password=false --access-token");
        let printed = owner(agent, &create);
        let line = printed.lines().find(|line| line.starts_with("Access token")).unwrap();
        line.rsplit(' ').next().unwrap().to_owned()
    });
    let post = |token: &str, path: &str, body: serde_json::Value| {
        let token = format!("token {token}");
        let headers = [("Authorization", &*token), ("Content-Type", "application/json")];
        let reply =
            http::send("POST", &format!("{root}/api/v1/{path}"), &headers, &body.to_string());
        assert!(reply.status < 300, "{path}: {}", reply.text());
        reply.json()
    };
    post(&team, "user/repos", json!({ "name": "app", "default_branch": "main" }));
    owner(
        agent,
        &format!("git -C repos/app push -q http://team:{team}@127.0.0.1:{web}/team/app.git main"),
    );
    post(&me, "repos/team/app/forks", json!({}));
    let key = owner(agent, "ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub");
    post(&me, "user/keys", json!({ "title": "key", "key": key }));
    let home = agent.path("").display().to_string();
    agent.write(
        "ssh_config",
        format!(
            "Host forge\nHostName 127.0.0.1\nPort {ssh}\nUser git\nIdentityFile {home}/key\n\
             StrictHostKeyChecking accept-new\nUserKnownHostsFile {home}/known_hosts\n"
        ),
    );
    let remotes = format!(
        "cd repos/app; git config core.sshCommand 'ssh -F {home}/ssh_config'
         git remote set-url origin forge:me/app.git; git remote add upstream {root}/team/app.git"
    );
    owner(agent, &remotes);

    job(&world, "j", "echo new-content > new.bin").ok();
    let branch = branch(&world, "j");
    let link = pr(&world, "j").fails(0, "open its merge request at this link").out();
    assert_eq!(link, format!("{root}/team/app/compare/main...me:{branch}\n"));
    assert_has(http::send("GET", link.trim(), &[], "").text(), "new.bin");
    assert_eq!(pr(&world, "j").ok().out(), link);
    assert_clone_equals_diff(&world, "j", &format!("{root}/me/app.git"));
    assert_eq!(owner(agent, "cat fresh/new.bin"), "new-content\n");
}

#[test]
fn gitlab_gets_a_push_and_its_link_has_the_base() {
    let server = r#"mkdir -p group/sub; mv origin.git group/sub/app.git; cd repos/app
        git remote set-url origin git@work:group/sub/app.git; git switch -qc next; git push -q origin next
        cp ~/bin/message ~/group/sub/app.git/hooks/post-receive"#;
    let world = machine_with("", &[server], |agent| {
        install(agent, "gh");
        serve_home_over_ssh(agent, "Host work\nHostName code.example.invalid\n");
        agent.fake(
            "message",
            "echo 'To create a merge request for x, visit:'
             echo '  https://code.example.invalid:8443/group/sub/app/-/merge_requests/new?merge_request%5Bsource_branch%5D=x'",
        );
    });
    job(&world, "j", "touch new").ok();
    let published = world.console.cli(&["pr", "j", "--json"]).ok().json();
    let url = format!(
        "https://code.example.invalid:8443/group/sub/app/-/merge_requests/new?\
         merge_request%5Bsource_branch%5D={}&merge_request%5Btarget_branch%5D=next",
        branch(&world, "j")
    );
    assert_eq!([&published["url"], &published["needsOpening"]], [&json!(url), &json!(true)]);

    owner(&world.agent, "rm group/sub/app.git/hooks/post-receive");
    job(&world, "silent", "touch new").ok();
    let page = pr(&world, "silent").fails(0, "the server gave no link").out();
    assert_eq!(page, "https://code.example.invalid/group/sub/app\n");
}
