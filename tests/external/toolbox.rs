//! The toolbox with the real systemd, journald, nginx, apt and npm, each in a private setting.

use std::fs;

use serde_json::{Value, json};

use crate::{
    rerun,
    support::{Console, Home, Ran, World, assert_has, read, serve_folder, wait_for},
    systemd::{self, systemctl},
};

const ALLOW: &str = "policy.allow = ['agent.tools.logs', 'agent.tools.services', \
    'agent.tools.packages', 'agent.tools.ops']";

/// A user who can change nothing of the machine's, with only loopback.
fn as_offline_user(test: impl FnOnce()) {
    let script = r#"ip link set lo up && exec setpriv --reuid=61234 --regid=61234 --clear-groups \
        env -i PATH=/usr/local/bin:/usr/bin:/bin "$@""#;
    rerun::under(&["unshare", "--net", "sh", "-c", script, "sh"], test);
}

/// With empty folders in the place of the machine's logs, sockets and nginx settings.
fn with_private_folders(test: impl FnOnce()) {
    let script = r#"set -e; ip link set lo up
        for folder in /run /var/log /etc/nginx; do mount -t tmpfs tmpfs $folder; done
        echo 0123456789abcdef0123456789abcdef >/run/id; mount --bind /run/id /etc/machine-id
        exec "$@""#;
    rerun::under(&["unshare", "--net", "--mount", "sh", "-c", script, "sh"], test);
}

#[track_caller]
fn sh(home: &Home, script: &str) -> Ran {
    home.start(home.program("sh").args(["-ec", script])).finish().ok()
}

#[track_caller]
fn assert_refused(answer: Value, code: &str, saying: &str) {
    assert_eq!(answer["code"], code, "{answer}");
    assert_has(answer["error"].as_str().unwrap(), saying);
}

#[test]
fn a_users_service_is_controlled_unless_something_protected_would_feel_it() {
    systemd::inside(|| {
        let (console, mut agent) = (Console::new(&[]), systemd::machine(ALLOW));
        let reloaded = agent.path("reloaded");
        for (name, unit, service) in [
            ("demo", "", format!("ExecReload=touch {}", reloaded.display())),
            ("base", "", String::new()),
            ("ac-agent-work", "Requires=base.service", "[Install]\nAlias=harmless.service".into()),
            ("rival", "Conflicts=ac-agent-work.service", String::new()),
            ("leaver", "Wants=exit.target", String::new()),
            ("broken", "", "ExecStartPre=false".into()),
        ] {
            let text = format!("[Unit]\n{unit}\n[Service]\nExecStart=sleep 600\n{service}\n");
            agent.write(&format!(".config/systemd/user/{name}.service"), text);
        }
        systemctl(&agent, &["enable", "--now", "ac-agent-work"]).ok();
        agent.enrol(&console, &console.url(), &[]).ok();
        agent.start();
        agent.await_link("connected");
        let world = World { agent, console };
        let act = |action, unit| {
            world.call_tool("service_action", json!({ "unit": unit, "action": action }))
        };

        assert_eq!(act("status", "demo")["state"], "inactive");
        let started = act("start", "demo");
        assert_eq!(started["state"], "active", "{started}");
        assert_eq!((&started["unit"], &started["scope"]), (&json!("demo.service"), &json!("user")));
        let pid = systemctl(&world.agent, &["show", "--value", "--property=MainPID", "demo"]);
        assert_eq!(started["pid"], pid.json());
        assert_eq!(act("reload", "demo")["pid"], started["pid"]);
        assert!(reloaded.exists());
        let restarted = act("restart", "demo.service");
        assert!(restarted["pid"].is_number() && restarted["pid"] != started["pid"], "{restarted}");
        assert_eq!(act("stop", "demo")["state"], "inactive");
        assert_refused(act("start", "broken"), "failed", "broken.service");
        assert_refused(act("start", "absent"), "not_found", "no unit absent");

        for (action, unit) in
            [("stop", "harmless"), ("stop", "base"), ("restart", "base"), ("start", "rival")]
        {
            assert_refused(act(action, unit), "policy", "ac-agent-work.service");
        }
        assert_refused(act("start", "leaver"), "policy", "exit.target");
        let spared = world.call_tool("service_status", json!({ "unit": "harmless" }));
        assert_eq!(spared["unit"], "ac-agent-work.service");
        assert_eq!(spared["state"], "active");
    });
}

#[test]
fn the_real_journal_and_nginx_are_read() {
    with_private_folders(|| {
        let world = World::with(ALLOW);
        let agent = &world.agent;
        sh(
            agent,
            r"mkdir -p /run/systemd/journald.conf.d; cd /run/systemd/journald.conf.d
            printf '[Journal]\nReadKMsg=no\nAudit=\nForwardToWall=no\n' >private.conf",
        );
        let _journald = agent.home.start(&mut agent.program("/usr/lib/systemd/systemd-journald"));
        wait_for("journald", || fs::metadata("/run/systemd/journal/socket").ok());
        sh(
            agent,
            r"log() { printf 'MESSAGE=%s\nUSER_UNIT=%s.service\n' $1 $2 | logger --journald; }
            log first demo; log second demo; log foreign other; log third demo",
        );
        let text = wait_for("the entries", || {
            let answer = world.call_tool("journal", json!({ "unit": "demo", "lines": 2 }));
            let text = answer["text"].as_str().unwrap_or_else(|| panic!("{answer}"));
            text.contains("third").then(|| text.to_owned())
        });
        let messages: Vec<_> = text.lines().filter_map(|line| line.rsplit(' ').next()).collect();
        assert_eq!(messages, ["second", "third"]);

        sh(
            agent,
            "cd /etc/nginx; mkdir sites-enabled; echo 'events {}' >nginx.conf
            echo 'server { server_name a.example; set $token abc; }' >sites-enabled/shop",
        );
        let shop = world.call_tool("nginx_inspect", json!({ "site": "shop" }));
        assert_eq!(shop["text"], "server { server_name a.example; set $token ***; }\n");
        assert_has(sh(agent, "/usr/sbin/nginx -v").err(), shop["version"].as_str().unwrap());
    });
}

#[test]
fn apt_installs_and_removes_in_a_private_root_and_spares_what_is_protected() {
    as_offline_user(|| {
        let world = World::with(ALLOW);
        let (agent, root) = (&world.agent, world.agent.path("root"));
        let config = agent.write(
            "apt.conf",
            format!(
                "Dir {root:?}; Dir::State::status {:?};\n\
                 DPkg::Options {{ \"--force-not-root\"; \"--log=/dev/null\"; }};\n",
                root.join("var/lib/dpkg/status")
            ),
        );
        agent.configure(&format!("{ALLOW}\nenv.APT_CONFIG = {config:?}\nenv.DPKG_ROOT = {root:?}"));
        sh(
            agent,
            r#"mkdir -p repo root/etc/apt/apt.conf.d root/etc/apt/preferences.d root/var/log/apt \
                root/var/lib/dpkg/updates root/var/lib/dpkg/info root/var/lib/apt/lists/partial \
                root/var/cache/apt/archives/partial
            touch root/var/lib/dpkg/status
            build() {
                mkdir -p $1/DEBIAN $1/opt; echo $1 >$1/opt/$1; chmod 755 $1/DEBIAN
                printf "Package: $1\nVersion: 1.0\nArchitecture: all\nMaintainer: a\n$2Description: a\n" \
                    >$1/DEBIAN/control
                dpkg-deb --build $1 repo/$1.deb
                { cat $1/DEBIAN/control; echo "Filename: ./$1.deb"; echo "Size: $(wc -c <repo/$1.deb)"
                  echo "SHA256: $(sha256sum <repo/$1.deb | cut -d' ' -f1)"; echo; } >>repo/Packages
            }
            build demo; build base; build openssh-demo 'Depends: base\n'; build rival 'Conflicts: base\n'
            echo "deb [trusted=yes] file:$HOME/repo ./" >root/etc/apt/sources.list
            APT_CONFIG=$HOME/apt.conf apt-get update"#,
        );
        let change = |verb, name| world.call_tool(verb, json!({ "name": name }));

        for name in ["demo", "openssh-demo"] {
            let installed = change("package_install", name);
            assert_eq!(installed["exitCode"], 0, "{installed}");
        }
        assert_eq!(read(root.join("opt/demo")), "demo\n");
        let listed = world.call_tool("package_list", json!({ "filter": "DEMO", "limit": 1 }));
        assert_eq!(
            listed["packages"],
            json!([{ "name": "demo", "version": "1.0", "manager": "apt" }])
        );
        assert_eq!(listed["total"], 2);

        assert_refused(change("package_remove", "base"), "policy", "openssh-demo");
        assert_refused(change("package_remove", "rival+"), "policy", "openssh-demo");
        for name in ["rival", "dem."] {
            assert_eq!(change("package_install", name)["exitCode"], 100, "{name}");
        }
        assert_eq!(change("package_remove", "demo")["exitCode"], 0);
        assert_refused(change("package_remove", "demo"), "not_found", "not installed");
        assert!(!root.join("opt/demo").exists() && root.join("opt/openssh-demo").exists());
    });
}

#[test]
fn npm_installs_in_a_private_prefix_and_runs_scripts_only_with_full_access() {
    as_offline_user(|| {
        let world = World::with(ALLOW);
        let agent = &world.agent;
        let scripts = json!({ "postinstall": "touch $HOME/script-ran" });
        let mut manifest = json!({ "name": "demo", "version": "1.0.0", "scripts": scripts });
        agent.write("package/package.json", manifest.to_string());
        sh(agent, "mkdir -p registry prefix/lib; tar czf registry/demo.tgz package");
        let registry = serve_folder(agent.path("registry"));
        manifest["dist"] = json!({ "tarball": format!("{registry}/demo.tgz") });
        let versions = json!({ "1.0.0": manifest });
        let index =
            json!({ "name": "demo", "dist-tags": { "latest": "1.0.0" }, "versions": versions });
        agent.write("registry/demo", index.to_string());
        agent.write(".npmrc", format!("prefix=${{HOME}}/prefix\nregistry={registry}\n"));
        let change = |verb| {
            let answer = world.call_tool(verb, json!({ "name": "demo", "kind": "npm" }));
            assert_eq!(answer["exitCode"], 0, "{answer}");
        };

        agent.configure(&format!("{ALLOW}\npolicy.max_permission = 'workspace_write'"));
        change("package_install");
        assert!(!agent.path("script-ran").exists());
        let listed = world.call_tool("package_list", json!({ "filter": "demo" }));
        let demo = json!({ "name": "demo", "version": "1.0.0", "manager": "npm" });
        assert!(listed["packages"].as_array().unwrap().contains(&demo), "{listed}");
        change("package_remove");
        assert!(!agent.path("prefix/lib/node_modules/demo").exists());

        agent.configure(ALLOW);
        change("package_install");
        assert!(agent.path("script-ran").exists());
    });
}
