//! Detects known keys that are mistyped or in the wrong table. Other unknown keys may be from a
//! later version and are kept, but ignoring `[Policy]` or a top-level `deny` would silently drop
//! the owner's rules.

use std::ops::Range;

use toml_edit::{Item, TableLike};

pub const POLICY_KEYS: &[&str] = &[
    "allow",
    "deny",
    "max_permission",
    "read_only",
    "repos",
    "repo_urls",
    "trusted_repos",
    "mcp_servers",
    "paths",
    "readable",
    "writable",
    "hidden",
    "network",
    "hosts",
    "local_network",
    "forward_ports",
    "unconfined",
    "max_timeout",
    "max_idle",
    "max_memory",
    "max_cpus",
    "max_processes",
    "max_prompt",
    "max_requests_per_minute",
    "trusted_keys",
    "variables",
    "allow_downgrade",
];

/// The keys of each table; the top level is the one with no name.
const KEYS: &[(&str, &[&str])] = &[
    (
        "",
        &[
            "machine",
            "port",
            "mcp_port",
            "bind",
            "allowed_hosts",
            "repos_root",
            "claude_projects_dir",
            "publish_dir",
            "worktrees_dir",
            "repos",
            "policy",
            "jobs",
            "retention",
            "link",
            "scans",
            "env",
            "agents",
            "update",
            "mask",
            "webhooks",
            "runtimes",
            "worktrees",
        ],
    ),
    ("policy", POLICY_KEYS),
    (
        "jobs",
        &[
            "max_running",
            "max_queued",
            "max_per_plugin",
            "max_scheduled",
            "max_starting",
            "start_gap",
            "startup_timeout",
            "first_output_timeout",
            "approval_timeout",
            "probe_runtimes",
            "default_timeout",
            "cancel_grace",
            "max_unacknowledged",
            "keep_output",
            "keep_awake",
            "login_environment",
        ],
    ),
    (
        "retention",
        &[
            "job_age",
            "max_jobs",
            "max_disk",
            "max_cache",
            "receipt_age",
            "max_receipts",
            "worktree_age",
        ],
    ),
    ("link", &["heartbeat", "max_backoff", "codec"]),
    ("update", &["source", "key", "channel", "patience"]),
    ("scans", &["time_limit", "models"]),
];

/// The tables that hold a table for each name, and the keys of those.
const NAMED: [(&[&str], &[&str]); 4] = [
    (
        &["scans", "models"],
        &[
            "input",
            "output",
            "cache_read",
            "cache_write_5m",
            "cache_write_1h",
            "long_prompt",
            "window",
        ],
    ),
    (&["agents"], &["env"]),
    (&["runtimes"], &["command", "variables", "readable", "writable"]),
    (&["worktrees"], &["copy", "setup"]),
];

/// Finds the first mistyped or misplaced key, and returns its position and how to correct it.
pub fn find_mistake(root: &dyn TableLike) -> Option<(Option<Range<usize>>, String)> {
    let in_a_table = KEYS.iter().find_map(|&(name, known)| {
        let table = if name.is_empty() { root } else { root.get(name)?.as_table_like()? };
        table
            .iter()
            .filter(|(key, _)| !known.contains(key))
            .find_map(|(key, value)| Some((table.key(key)?.span(), advice(name, key, value)?)))
    });
    in_a_table
        .or_else(|| NAMED.iter().find_map(|(path, keys)| find_named_mistake(root, path, keys)))
}

fn find_named_mistake(
    root: &dyn TableLike,
    path: &[&str],
    keys: &[&str],
) -> Option<(Option<Range<usize>>, String)> {
    let named = path.iter().try_fold(root, |table, name| table.get(name)?.as_table_like())?;
    named.iter().filter_map(|(_, table)| table.as_table_like()).find_map(|table| {
        table.iter().find_map(|(key, _)| {
            let known = keys.iter().find(|it| **it != key && normalized(it) == normalized(key))?;
            Some((table.key(key)?.span(), format!("`{key}` must be spelled `{known}`")))
        })
    })
}

fn normalized(key: &str) -> String {
    key.trim().to_lowercase().replace(['_', '-', ' '], "")
}

fn advice(table: &str, key: &str, value: &Item) -> Option<String> {
    // Two tables have a `repos`, so the key's own is tried first.
    let mut tables = KEYS.iter().filter(|(owner_table, _)| *owner_table == table).chain(KEYS);
    let meant = tables.find_map(|&(owner_table, known)| {
        Some((owner_table, known.iter().find(|known| normalized(known) == normalized(key))?))
    });
    match meant {
        Some((owner_table, known)) if owner_table == table => {
            Some(format!("`{key}` must be spelled `{known}`"))
        }
        Some(("", known)) => {
            Some(format!("`{known}` belongs at the top of the file, before any [table]"))
        }
        Some((owner_table, known)) => Some(format!("`{known}` belongs under [{owner_table}]")),
        None if table.is_empty() => {
            let inner = value.as_table_like()?;
            let has_lists = inner.contains_key("allow") || inner.contains_key("deny");
            let is_policy = has_lists && normalized(key).starts_with('p')
                || inner.contains_key("max_permission");
            is_policy.then(|| format!("[{key}] must be spelled [policy]"))
        }
        None => None,
    }
}
