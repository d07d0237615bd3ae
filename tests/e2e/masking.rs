use serde_json::{Value, json};

use crate::support::{Legacy, Transport, World, assert_has, files, read};

const SECRET: &str = "made/up+secret-1234";

/// No file of the agent's or the console's has the text, but for those that are meant to.
fn assert_nowhere(world: &World, text: &str) {
    let stored = [
        files(&world.agent.state()),
        files(&world.console.path("data")),
        files(&world.agent.path(".output")),
    ];
    for path in stored.concat().iter().filter(|path| !path.ends_with("credential.json")) {
        let bytes = std::fs::read(path).unwrap_or_default();
        assert!(
            memchr::memmem::find(&bytes, text.as_bytes()).is_none(),
            "{} has it",
            path.display()
        );
    }
}

#[test]
fn a_secret_that_is_split_across_two_writes_at_any_offset_is_masked_on_the_wire_and_on_disk() {
    let mut world = World::new();
    world.agent.home.set("DEPLOY_TOKEN", SECRET);
    world.agent.restart();
    let half =
        |range: String| format!("printf %s \"$DEPLOY_TOKEN\" | cut -c {range} | tr -d '\\n'");
    // What is printed before the first half has been read by the time that the console shows it.
    let step = |at: usize| {
        format!(
            "printf '%s' \"{at}:$({})\"; hold {at}; {}; echo",
            half(format!("-{at}")),
            half(format!("{}-", at + 1))
        )
    };
    let run =
        world.attach(&["--id", "j"], &(1..SECRET.len()).map(step).collect::<Vec<_>>().join("; "));
    for at in 1..SECRET.len() {
        crate::support::wait_until("the first half", || run.out().ends_with(&format!("{at}:")));
        world.agent.release(&at.to_string());
    }
    assert_eq!(
        run.finish().ok().out(),
        (1..SECRET.len()).map(|at| format!("{at}:***\n")).collect::<String>()
    );
    assert_eq!(world.job("j")["masked"], true);
    assert_eq!(world.sh("printf made/up >&2").ok().err(), "made/up");
    assert_nowhere(&world, SECRET);
}

#[test]
fn each_source_of_secrets_is_masked_and_what_only_tells_of_one_is_not() {
    let mut world = World::with(
        "mask = { values = ['configured-value'], variables = ['Harmless'], files = ['~/key'] }",
    );
    world.agent.write("key", "\u{feff}first-line-of-it\r\nsecond-line-of-it\r\n");
    let plain = [
        ("GIT_AUTHOR_NAME", "Somebody Long"),
        ("TOKEN_FILE", "some/where/else"),
        ("SHORT_TOKEN", "1234567"),
    ];
    for (name, value) in plain
        .into_iter()
        .chain([("HARMLESS", "named-variable"), ("DATABASE_URL", "pg://me:in%40the-url@db/x")])
    {
        world.agent.home.set(name, value);
    }
    world.agent.restart();
    let token: Value =
        serde_json::from_str(&read(world.agent.state().join("credential.json"))).unwrap();
    let script = r#"echo configured-val''ue $HARMLESS $DATABASE_URL; tail -n1 ~/key; cat ~/.local/state/ac-agent/credential.json
        printf %s $HARMLESS | base64; echo $GIT_AUTHOR_NAME $TOKEN_FILE $SHORT_TOKEN"#;
    let printed = world.sh(script).ok().out();
    assert!(printed.starts_with("*** *** pg://me:***@db/x\n***\r\n"), "{printed}");
    assert_has(&printed, r#""token":"***""#);
    assert!(printed.ends_with("}***U=\nSomebody Long some/where/else 1234567\n"), "{printed}");
    assert_nowhere(&world, token["token"].as_str().unwrap());
}

#[test]
fn answers_labels_and_the_agents_own_logs_are_masked_and_an_answer_says_so() {
    for transport in [Transport::Listener, Transport::Socket] {
        let legacy = Legacy::new(transport, |agent| {
            agent.home.set("GH_TOKEN", SECRET);
            agent.fake("gh", r#"[ "$3" = 1 ] && echo "token \"$GH_TOKEN\""; echo fine"#);
        });
        let comment = |number: &str| {
            legacy.call("exec.gh", json!({ "args": ["pr", "comment", number, "--body", "b"] })).ok()
        };
        assert_eq!(
            (&comment("1")["stdout"], &comment("1")["masked"]),
            (&json!("token \"***\"\nfine\n"), &json!(true))
        );
        assert_eq!(comment("2").get("masked"), None);
        assert_nowhere(&legacy.world, SECRET);

        legacy.call("exec.gh", json!({ "args": ["pr", SECRET] })).refused_saying(400, "***");
        legacy
            .world
            .console
            .cli(&["run", "box", "--id", "j", "--", SECRET])
            .fails(127, "cannot start \"***\"");
        let agent = &legacy.world.agent;
        assert_has(agent.log(), "gh refused: ");
        for told in [agent.log(), agent.run(&["jobs"]).out(), agent.run(&["audit"]).out()] {
            assert!(told.contains("***") && !told.contains(SECRET), "{told}");
        }
    }
}
