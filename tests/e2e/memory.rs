//! `ac-agent memory`, as a job runs it: with a variable, and no daemon.

use std::{fs, io::Write, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::{
    agents::{machine, received_prompt, run},
    support::{Home, Ran, assert_has, binary, read},
};

const PAGE_BYTES: usize = 12 << 10;

fn job() -> Home {
    let mut home = Home::new();
    home.write("memory/notes/testing.md", "先跑测试\n");
    home.set("AC_AGENT_MEMORY", home.path("memory"));
    home
}

fn memory(home: &Home, words: &str) -> Ran {
    home.run(&["memory"].into_iter().chain(words.split(' ')).collect::<Vec<_>>())
}

#[track_caller]
fn page(home: &Home, words: &str) -> Value {
    let ran = memory(home, words).ok();
    assert!(ran.out().len() <= PAGE_BYTES, "{}", ran.out().len());
    ran.json()
}

fn texts(listing: &Value) -> Vec<&str> {
    listing["records"].as_array().unwrap().iter().map(|it| it["text"].as_str().unwrap()).collect()
}

fn chinese() -> String {
    (1..=900).map(|it| format!("第{it}条：提交前检查 \"𠮷😀\"\tİ Lint\r\n")).collect()
}

#[test]
fn chinese_text_is_paged_by_characters_and_comes_back_whole() {
    let (home, text) = (job(), chinese());
    home.write("memory/MEMORY.md", format!("\u{feff}{text}"));
    let first = page(&home, "read --offset 1 --limit 3");
    assert_eq!((&first["text"], &first["nextOffset"]), (&json!("1条："), &json!(4)));
    let (mut whole, hash) = (String::new(), first["sha256"].as_str().unwrap());
    loop {
        let offset = whole.chars().count();
        let page = page(&home, &format!("read --offset {offset} --limit 99999 --if-hash {hash}"));
        whole += page["text"].as_str().unwrap();
        assert_eq!(page["nextOffset"], whole.chars().count());
        if page["eof"] == true {
            break;
        }
    }
    assert_eq!(whole, text);
    memory(&home, "read --offset 999999").fails(1, "past the end");

    home.write("memory/MEMORY.md", "changed");
    memory(&home, &format!("read --if-hash {hash}")).fails(1, "has changed");
    memory(&home, &format!("search --query a --if-hash {hash}")).fails(1, "has changed");
}

#[test]
fn a_search_goes_through_the_whole_file_and_its_offsets_lead_to_its_excerpts() {
    let (home, text) = (job(), chinese() + &"长".repeat(9000) + "提交前检查");
    home.write("memory/MEMORY.md", &text);
    let (mut hits, mut after) = (Vec::new(), json!(0));
    while !after.is_null() {
        let mut found = page(&home, &format!("search --query 提交前检查 --after-line {after}"));
        hits.append(found["matches"].as_array_mut().unwrap());
        after = found["nextAfterLine"].take();
    }
    assert_eq!(hits.len(), 901);
    let chars: Vec<_> = text.chars().collect();
    for (line, hit) in (1..).zip(&hits) {
        let excerpt: Vec<_> = hit["excerpt"].as_str().unwrap().chars().collect();
        assert_eq!(hit["line"], line);
        assert!(chars[hit["offset"].as_u64().unwrap() as usize..].starts_with(&excerpt), "{hit}");
        assert_has(hit["excerpt"].to_string(), "提交前检查");
    }
    assert_eq!(page(&home, "search --query lINT --after-line 899")["matches"][0]["line"], 900);
    assert_eq!(page(&home, "search --query 测试 --file notes/testing.md")["matches"][0]["line"], 1);
}

#[test]
fn only_notes_of_a_bounded_size_inside_the_memory_can_be_read() {
    let home = job();
    assert_eq!(page(&home, "read")["eof"], true);
    symlink(home.write("outside.md", "private"), home.path("memory/notes/link.md")).unwrap();
    home.write("memory/notes/binary.md", b"\xff");
    fs::File::create(home.path("memory/notes/big.md")).unwrap().set_len((32 << 20) + 1).unwrap();
    for (file, saying) in [
        ("../outside.md", "can be named"),
        ("notes/../../outside.md", "can be named"),
        ("records/a.jsonl", "can be named"),
        ("notes/link.md", "cannot read"),
        ("notes/none.md", "cannot read notes/none.md: no such file"),
        ("notes/binary.md", "not UTF-8"),
        ("notes/big.md", "over 32 MiB"),
    ] {
        memory(&home, &format!("search --query private --file {file}")).fails(1, saying);
    }
    memory(&Home::new(), "read").fails(1, "--agent NAME");
}

#[test]
fn a_record_is_stored_once_and_a_correction_keeps_its_history() {
    let home = job();
    let save = |words: &str| page(&home, &format!("records save people --text {words}"));
    let first = save("住在上海 --subject li --subject home --event-date 2025-03-01");
    let again = save("住在上海 --subject home --subject li --event-date 2025-03-01");
    assert_eq!((&first["created"], &again["created"]), (&json!(true), &json!(false)));
    assert_eq!(first["record"], again["record"]);
    let id = first["record"]["id"].as_str().unwrap();
    for _ in 0..2 {
        save(&format!("住在北京 --subject li --supersedes {id}"));
    }
    assert_eq!(read(home.path("memory/records/people.jsonl")).lines().count(), 2);
    assert_eq!(texts(&page(&home, "records search --query LI")), ["住在北京"]);
    let history = page(&home, "records load people --history");
    assert_eq!([0, 1].map(|at| &history["records"][at]["status"]), ["superseded", "active"]);
    assert_eq!(page(&home, "records namespaces")["namespaces"], json!(["people"]));

    for (words, saying) in [
        (&*format!("people --text x --supersedes {id}"), "no active record"),
        ("people --text x --importance NaN", "between 0 and 1"),
        ("people --text x --event-date 2025-02-30", "is written as"),
        (&format!("people --text {}", "x".repeat(9000)), "at most 8 KiB"),
        ("../people --text x", "a namespace has"),
    ] {
        memory(&home, &format!("records save {words}")).fails(1, saying);
    }
}

#[test]
fn records_survive_a_torn_line_and_writers_that_race() {
    let home = job();
    page(&home, "records save n --text first");
    let file = fs::File::options().append(true).open(home.path("memory/records/n.jsonl"));
    file.unwrap().write_all(&"{\"text\":\"半".as_bytes()[..10]).unwrap();
    let save = |number: usize| {
        home.spawn(&["memory", "records", "save", "n", "--text", &format!("{:é>900}", number % 8)])
    };
    let writers: Vec<_> = (0..16).map(save).collect();
    let saved = writers.into_iter().map(|writer| writer.finish().ok().json());
    assert_eq!(saved.filter(|it| it["created"] == true).count(), 8);
    let first = page(&home, "records load");
    let rest = page(&home, &format!("records load --offset {}", first["nextOffset"]));
    assert_eq!([&first["eof"], &rest["eof"]], [false, true]);
    assert_eq!((texts(&first).len() + texts(&rest).len(), &rest["damagedLines"]), (9, &json!(1)));
}

#[test]
fn a_job_gets_a_preview_and_can_read_on_from_where_that_stops() {
    let mut world = machine("");
    let index =
        world.agent.write("index", format!("$ made-up-secret-1234\n{}终", "记".repeat(3000)));
    run(&world, "j1", json!({}), &format!("cp {index} $AC_AGENT_MEMORY/MEMORY.md; say ok")).ok();
    world.agent.restart();
    let go_on = format!("{} memory read --offset 2745", binary().display());
    run(&world, "j2", json!({}), &format!("{go_on} > ~/rest; say ok")).ok();
    let told = received_prompt(&world);
    assert_has(&told, &format!("{} memory search", binary().display()));
    assert_has(&told, "$ ***\n记");
    assert_has(&told, "`memory read --offset 2745`");
    let rest: Value = serde_json::from_str(&read(world.agent.path("rest"))).unwrap();
    assert_eq!(rest["text"], "记".repeat(3000 - told.matches('记').count()) + "终");

    // The daemon is not confined, so it must not read on a job's behalf.
    let private = world.agent.write("private", "the owner's own");
    run(&world, "j3", json!({}), &format!("ln -sf {private} $AC_AGENT_MEMORY/MEMORY.md; say ok"))
        .ok();
    assert_has(run(&world, "j4", json!({}), "say ok").ok().err(), "the memory is not shown");
    assert!(!received_prompt(&world).contains("the owner's own"));
}
