//! Lets the same tests run on replicas. `tests/external` starts the services, and names them in
//! `AC_TEST_DATABASE` (a URL with no database) and `AC_TEST_CREDENTIALS` (a file).

use std::{env, process::Command, sync::OnceLock};

use super::Ran;

pub const POSTGRES_PROGRAMS: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/postgresql/bin");
pub const DATABASE_PASSWORD: &str = "made-up-database-password";
pub const BUCKET: &str = "console";

static CHOSEN: OnceLock<(String, String)> = OnceLock::new();

/// Does what the variables do, for a test that has a process to itself.
pub fn choose(server: &str, credentials: &str) {
    CHOSEN.set((server.into(), credentials.into())).unwrap();
}

/// The flags for a new console on the services that the environment names, if it names any.
pub fn from_environment() -> Vec<String> {
    let named = env::var("AC_TEST_DATABASE").ok().zip(env::var("AC_TEST_CREDENTIALS").ok());
    named
        .or(CHOSEN.get().cloned())
        .map(|(server, credentials)| create(&server, &credentials))
        .unwrap_or_default()
}

/// Makes an empty database, and gives the flags for a console in it.
pub fn create(server: &str, credentials: &str) -> Vec<String> {
    let name = format!("c{}", fastrand::u64(..));
    psql(&with_name(server, "postgres"), &format!("CREATE DATABASE {name}"));
    let objects = format!("s3://{BUCKET}/{name}");
    [
        "--database",
        &with_name(server, &name),
        "--object-store",
        &objects,
        "--credentials-file",
        credentials,
    ]
    .map(Into::into)
    .into()
}

pub fn with_name(server: &str, name: &str) -> String {
    let mut url = url::Url::parse(server).unwrap();
    url.set_path(name);
    url.into()
}

#[track_caller]
pub fn psql(database: &str, sql: &str) -> String {
    let mut psql = Command::new(format!("{POSTGRES_PROGRAMS}/psql"));
    psql.env_clear()
        .env("PGPASSWORD", DATABASE_PASSWORD)
        .args(["-XAtq", "-d", database, "-c", sql]);
    Ran(psql.output().unwrap()).ok().out().trim().into()
}
