//! The SQLite authorizer, which decides what a statement may do.

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

/// These only report, or keep their argument in the database itself.
const PRAGMAS: &str = "analysis_limit application_id foreign_key_check foreign_key_list \
    incremental_vacuum index_info index_list index_xinfo integrity_check optimize quick_check \
    table_info table_list table_xinfo user_version wal_checkpoint";
/// These may be read. Setting one would lift a limit, or would end with the call.
const READABLE_PRAGMAS: &str = "auto_vacuum busy_timeout cache_size collation_list compile_options \
    data_version database_list encoding foreign_keys freelist_count function_list journal_mode \
    max_page_count module_list page_count page_size pragma_list schema_version synchronous";
/// The other modes keep the rollback journal in memory, or keep none.
const JOURNAL_MODES: [&str; 2] = ["delete", "wal"];
/// They load code, or take a pointer.
const FORBIDDEN_FUNCTIONS: [&str; 2] = ["load_extension", "fts3_tokenizer"];

/// Recognises a plain `VACUUM` by its text. It must be allowed to attach a nameless scratch
/// database.
pub fn is_plain_vacuum(sql: &str) -> bool {
    sql.trim().trim_end_matches(';').trim_end().eq_ignore_ascii_case("vacuum")
}

pub fn authorize(context: AuthContext, is_vacuum: bool) -> Authorization {
    let is_in = |list: &str, name: &str| list.split(' ').any(|it| it.eq_ignore_ascii_case(name));
    let is_allowed = match context.action {
        AuthAction::Attach { filename } => is_vacuum && filename.is_empty(),
        // An `ATTACH` whose name is an expression arrives as unknown.
        AuthAction::Detach { .. } | AuthAction::Unknown { .. } => false,
        AuthAction::Pragma { pragma_name: name, pragma_value: value } => match value {
            _ if is_in(PRAGMAS, name) => true,
            Some(mode) => {
                is_in("journal_mode", name) && JOURNAL_MODES.iter().any(|it| is_in(it, mode))
            }
            None => is_in(READABLE_PRAGMAS, name),
        },
        AuthAction::Function { function_name } => {
            !FORBIDDEN_FUNCTIONS.iter().any(|it| is_in(it, function_name))
        }
        _ => true,
    };
    if is_allowed { Authorization::Allow } else { Authorization::Deny }
}
