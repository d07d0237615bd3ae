//! `console migrate`.

use std::{collections::BTreeMap, fs, path::PathBuf};

use serde_json::json;

use super::{replica, run, services::Services, sql};
use crate::{
    rerun,
    support::{ACP_AGENT, Agent, Console, assert_has, files},
};

/// SQLite makes the files of its write-ahead log even to read.
fn contents(console: &Console) -> BTreeMap<PathBuf, Vec<u8>> {
    let kept = files(&console.path("data")).into_iter().filter(|it| {
        !it.to_string_lossy().contains("console.db-") && !it.ends_with("address.json")
    });
    kept.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn an_embedded_console_moves_whole_through_interruptions_and_its_machine_stays_paired() {
    rerun::offline(|| {
        let services = Services::start();
        let storage = services.new_storage();
        let (mut old, mut agent) = (Console::new(&["--self-signed"]), Agent::new(""));
        let runtime = agent.write("runtime.sh", ACP_AGENT);
        agent.configure(&format!(
            "runtimes.fake.command = ['sh', '{runtime}']\njobs.login_environment = false"
        ));
        agent
            .enrol(&old, &old.url(), &["--pin", old.address["fingerprint"].as_str().unwrap()])
            .ok();
        agent.start();
        agent.await_link("connected");
        old.set_secret("TOKEN", "open sesame", &[]).ok();
        for words in [
            "token add ci --label gpu",
            "people admit example.com --role viewer",
            "agent add critic --runtime fake",
            "notify add n --ntfy https://ntfy.example/t --events approval",
        ] {
            old.cli(&Vec::from_iter(words.split(' '))).ok();
        }
        old.cli(&["run", "box", "--id", "talk", "--agent", "critic", "--prompt", "do: say 7"]).ok();
        run(
            &old,
            "box --id large --artifact *",
            "seq 2000000 | tee large; echo small > small; : > empty",
        )
        .ok();
        run(
            &old,
            "--label gpu --wait 1h --id waits --detach --secret TOKEN",
            r#"[ "$TOKEN" = 'open sesame' ]"#,
        )
        .ok();
        run(&old, "box --id runs --detach", "echo before; hold go; echo after").ok();
        old.spawn(&["console", "logs", "runs", "--follow"]).await_out("before");
        let reports = |console: &Console| {
            let commands = [
                "job large",
                "jobs --search SEQ",
                "conversations",
                "usage",
                "secret list",
                "token list",
                "people",
                "agent list",
                "notify list",
                "activity",
                "logs large",
                "logs talk",
            ];
            commands.map(|words| {
                console
                    .cli(&Vec::from_iter(words.split(' ').chain(["--json"])))
                    .ok()
                    .out()
                    .replace(r#""offline""#, r#""online""#)
            })
        };
        let before = reports(&old);

        let migrate = |console: &Console, crash_at: &str| {
            let mut command = console.command(&["console", "migrate", "--json"]);
            console.home.start(command.args(&storage).env("AC_CONSOLE_CRASH_AT", crash_at)).finish()
        };
        migrate(&old, "").fails(1, "is already serving");
        old.kill();
        old.start();
        old.kill();
        let source = contents(&old);
        let serve = |console: &Console| {
            console.home.start(console.command(&["console", "serve"]).args(&storage)).finish()
        };
        serve(&old).fails(1, "move it in with `ac-agent console migrate`");
        for step in ["log-migrated", "files-migrated", "tables-migrated"] {
            migrate(&old, step).code(1);
            serve(&old).fails(1, "has not finished");
        }
        // A copy that has been damaged is found, and made again.
        sql(
            &storage,
            "UPDATE parts SET bytes = overlay(bytes PLACING 'X' FROM 1) WHERE object IS NULL AND length = 6",
        );
        migrate(&old, "").fails(1, "differs from the original");
        let objects = || sql(&storage, "SELECT string_agg(object, ' ' ORDER BY object) FROM parts");
        let copied = objects();
        let migrated = migrate(&old, "").ok().json();
        assert_eq!([&migrated["logs"], &migrated["files"]], [&json!(3), &json!(4)]);
        assert_eq!(objects(), copied, "what was copied is not copied again");
        migrate(&old, "").fails(1, "has been moved there already");
        assert!(contents(&old) == source);

        let new = replica(&[&storage[..], &["--self-signed".into()]].concat());
        assert_eq!(
            (new.token(), &new.address["fingerprint"]),
            (old.token(), &old.address["fingerprint"])
        );
        for (after, before) in reports(&new).iter().zip(&before) {
            assert!(after == before, "{after:.2000}\n{before:.2000}");
        }
        old.relay.point_at(Some(new.socket_address()));
        agent.release("go");
        assert_eq!(new.cli(&["logs", "runs", "--follow"]).ok().out(), "before\nafter\n");
        new.cli(&["label", "box", "gpu"]).ok();
        new.cli(&["wait", "waits"]).ok();
        new.cli(&["artifacts", "large", "--download", "out"]).ok();
        assert_eq!(
            fs::read(new.path("out/large")).unwrap(),
            new.cli(&["logs", "large"]).ok().0.stdout
        );
        assert_has(new.cli(&["continue", "talk", "--prompt", "do: say 8"]).ok().out(), "8");
    });
}
