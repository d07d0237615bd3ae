//! The SQLite tools: ordinary work, and the other files that they do not open.
#![cfg(unix)]

use serde_json::{Value, json};

use super::git::{Harness, assert_refused};

fn query_in(harness: &Harness, file: &str, sql: &str) -> Value {
    harness
        .0
        .call_tool("sqlite_query", json!({ "db_path": harness.0.agent.path(file), "sql": sql }))
}

#[track_caller]
fn done(harness: &Harness, sql: &str) -> Value {
    let answer = query_in(harness, "work/db", sql);
    assert_eq!(answer["ok"], true, "{sql}: {answer}");
    answer
}

#[test]
fn statements_give_rows_or_changes() {
    Harness::both_ways(|harness| {
        let path = harness.0.agent.path("work/db");
        let schema = || harness.0.call_tool("sqlite_schema", json!({ "db_path": path }));
        assert_refused(&query_in(harness, "work/db", "SELECT 1"), "does not exist");
        assert_refused(&schema(), "does not exist");
        let failing = "CREATE TABLE t AS SELECT json('{')";
        assert_refused(&query_in(harness, "work/db", failing), "malformed JSON");
        assert!(!path.exists());

        done(harness, "CREATE TABLE t(a, b); -- a comment");
        assert_eq!(done(harness, "PRAGMA journal_mode = WAL")["rows"], json!([["wal"]]));
        let insert = "INSERT INTO t VALUES (1, 'a;b'), (1.5, x'00ff'), (NULL, CAST(x'ff' AS TEXT))";
        assert_eq!(done(harness, insert)["changes"], 3);
        let all = done(harness, "SELECT * FROM t");
        assert_eq!(all["columns"], json!(["a", "b"]));
        let (blob, text) =
            (json!({ "blob": "00ff", "bytes": 2 }), json!({ "invalidText": "ff", "bytes": 1 }));
        assert_eq!(all["rows"], json!([[1, "a;b"], [1.5, blob], [null, text]]));
        let updated = done(harness, "UPDATE t SET a = 2 WHERE a = 1 RETURNING a");
        assert_eq!((&updated["rows"], &updated["changes"]), (&json!([[2]]), &json!(1)));
        for sql in ["CREATE INDEX i ON t(a)", "VACUUM", "EXPLAIN QUERY PLAN SELECT * FROM t"] {
            done(harness, sql);
        }
        assert_eq!(done(harness, "PRAGMA table_info(t)")["rows"][1][1], "b");
        assert_eq!(schema()["text"], "CREATE TABLE t(a, b);\nCREATE INDEX i ON t(a);\n");
        done(harness, "CREATE VIRTUAL TABLE f USING fts5(body)");
        done(harness, "INSERT INTO f VALUES ('some words')");
        assert_eq!(done(harness, "SELECT * FROM f('words')")["rows"], json!([["some words"]]));

        harness.configure("policy.max_permission = 'read_only'");
        assert_refused(&query_in(harness, "work/db", "DELETE FROM t"), "read-only");
        assert_refused(&query_in(harness, "work/new", "CREATE TABLE t(a)"), "read-only");
        assert_eq!(done(harness, "SELECT count(*) FROM t")["rows"], json!([[3]]));
    });
}

#[test]
fn no_statement_or_link_opens_another_file() {
    Harness::both_ways(|harness| {
        done(harness, "CREATE TABLE t(a)");
        let other = harness.0.agent.path("work/other");
        let name = other.display();
        for sql in [
            &format!("ATTACH '{name}' AS other"),
            &format!("ATTACH '{name}' || '' AS other"),
            &format!("VACUUM INTO '{name}'"),
            "DETACH main",
            "SELECT load_extension('x')",
            "PRAGMA temp_store_directory = '.'",
            "PRAGMA hard_heap_limit = 1",
            "PRAGMA writable_schema = ON",
        ] {
            assert_refused(&query_in(harness, "work/db", sql), "not allowed");
        }
        assert!(!other.exists());
        for sql in ["SELECT 1; DROP TABLE t", "SELECT 1; PRAGMA hard_heap_limit = 1", " "] {
            assert_refused(&query_in(harness, "work/db", sql), "exactly one");
        }
        let uri = json!({ "db_path": format!("file:{name}"), "sql": "SELECT 1" });
        assert_refused(&harness.0.call_tool("sqlite_query", uri), "not an absolute path");

        harness.sh(r"cd ..; cp db ~/outside/db; ln -s ~/outside/db soft; ln ~/outside/db hard
            ln -s ~/outside away; cp db a; ln -s ~/outside/secret a-wal
            cp db b; printf 'name\331\325\005\371\040\241\143\327' > b-journal");
        for (file, saying) in [
            ("work/soft", "is a link"),
            ("work/hard", "is a link"),
            ("work/a", "a-wal is a link"),
            ("work/b", "names another file"),
            ("work/away/db", "outside the allowed paths"),
            ("work/repo/.git/db", "inside a .git folder"),
            (".local/state/ac-agent/journal.db", "the path is"),
        ] {
            assert_refused(&query_in(harness, file, "CREATE TABLE u(a)"), saying);
        }
    });
}
