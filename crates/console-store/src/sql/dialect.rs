//! Rewrites a statement for PostgreSQL. It does no I/O.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use regex::{Captures, Regex};

/// The console has about 400 statements. Those that list a caller's machines come and go.
const MAX_CACHED: usize = 1024;

/// In the order in which they apply.
const RULES: [(&str, &str); 6] = [
    // These three only steer SQLite's planner.
    (" INDEXED BY [a-z_]+", ""),
    ("CROSS JOIN", "JOIN"),
    (r"([ (])\+([a-z])", "$1$2"),
    (r"([a-z_.]+) ([=>]) (\?[0-9]*) COLLATE NOCASE", "fold($1) $2 fold($3)"),
    ("([a-z_.]+) COLLATE NOCASE", "fold($1)"),
    (r"CAST\(body AS TEXT\)", "convert_from(body, 'UTF8')"),
];

pub fn for_postgres(sql: &str) -> Arc<str> {
    static CACHE: LazyLock<Mutex<HashMap<String, Arc<str>>>> = LazyLock::new(Mutex::default);
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = cache.get(sql) {
        return known.clone();
    } else if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.entry(sql.into()).or_insert(rewrite(sql).into()).clone()
}

fn rewrite(sql: &str) -> String {
    fn compile(pattern: &str) -> Regex {
        Regex::new(pattern).expect("the pattern is valid")
    }
    static PATTERNS: LazyLock<[(Regex, &str); 6]> =
        LazyLock::new(|| RULES.map(|(pattern, to)| (compile(pattern), to)));
    static PARAMETER: LazyLock<Regex> = LazyLock::new(|| compile(r"\?([0-9]*)"));
    let sql = PATTERNS
        .iter()
        .fold(sql.to_owned(), |sql, (pattern, to)| pattern.replace_all(&sql, *to).into_owned());
    // As in SQLite, a parameter with no number follows the highest so far.
    let mut highest = 0;
    let number = |found: &Captures| {
        let number: usize = found[1].parse().unwrap_or(highest + 1);
        highest = highest.max(number);
        format!("${number}")
    };
    PARAMETER.replace_all(&sql, number).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hints_go_and_parameters_get_their_numbers() {
        assert_eq!(
            rewrite(
                "SELECT a + 1 FROM t INDEXED BY t_by_a CROSS JOIN u ON +u.a = ?2 WHERE b = ? AND c = ?1"
            ),
            "SELECT a + 1 FROM t JOIN u ON u.a = $2 WHERE b = $3 AND c = $1"
        );
        assert_eq!(
            rewrite("WHERE +name > ?1 COLLATE NOCASE ORDER BY m.name COLLATE NOCASE"),
            "WHERE fold(name) > fold($1) ORDER BY fold(m.name)"
        );
    }
}
