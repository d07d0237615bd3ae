use serde_json::json;

use super::Harness;

const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";

#[test]
fn a_runaway_statement_is_stopped() {
    let harness = Harness::new();
    let query = |sql: &str| json!({ "db_path": harness.path("db"), "sql": sql });
    let done = |sql: &str| harness.ok("sqlite_query", query(sql));
    done("CREATE TABLE t(a)");
    let many = done(&format!("{ENDLESS} SELECT i FROM n"));
    assert_eq!((many["rows"].as_array().unwrap().len(), &many["truncated"]), (1000, &json!(true)));
    let wide = format!("SELECT {}1", "randomblob(1000000), ".repeat(1000));
    for (sql, saying) in [
        ("SELECT randomblob(100000000)", "too big"),
        (&wide, "too big"),
        (&format!("{ENDLESS} INSERT INTO t SELECT zeroblob(500000) FROM n"), "was stopped"),
        (&format!("{ENDLESS} SELECT count(*) FROM n"), "was stopped"),
    ] {
        harness.refuses("sqlite_query", query(sql), saying);
    }
    assert_eq!(done("SELECT count(*) FROM t")["rows"], json!([[0]]));
    assert!(harness.bytes("db").len() < 1 << 20);
}
