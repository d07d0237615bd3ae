//! A real PostgreSQL and a real S3 server, on fixed ports of the test's own network.

use std::{fs, net::TcpStream, os::unix::fs::PermissionsExt, process::Command};

use rustix::process::Signal;

use crate::support::{
    Home, Process,
    shared_storage::{self, BUCKET, DATABASE_PASSWORD, POSTGRES_PROGRAMS},
    signal, wait_until,
};

pub const S3_PASSWORD: &str = "made-up-object-store-password";
const S3_ADDRESS: &str = "127.0.0.1:9000";

pub struct Services {
    postgres: Option<Process>,
    s3: Option<Process>,
    /// The database server's URL.
    pub server: String,
    /// The path of the file for `--credentials-file`.
    pub credentials: String,
    pub home: Home,
}

impl Services {
    pub fn start() -> Self {
        Self::plain("")
    }

    /// For many databases, each of which would take seconds to sync.
    pub fn unsynced() -> Self {
        Self::plain("fsync = off\nfull_page_writes = off")
    }

    fn plain(settings: &str) -> Self {
        Self::new(
            Home::new(),
            "sslmode=disable",
            &format!("AWS_ENDPOINT_URL=http://{S3_ADDRESS}"),
            settings,
        )
    }

    /// Both take only TLS, with a certificate from the authority in `authority.pem`.
    pub fn with_tls() -> Self {
        let home = Home::new();
        let (pem, authority) = ac_net::Pem::with_new_authority(vec!["127.0.0.1".into()]).unwrap();
        let authority = home.write("authority.pem", authority);
        let (chain, key) =
            (home.write("certs/public.crt", pem.chain), home.write("certs/private.key", pem.key));
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();
        let rules = home.write("hba", "hostssl all all all scram-sha-256\n");
        let settings = format!(
            "ssl = on\nssl_cert_file = '{chain}'\nssl_key_file = '{key}'\nhba_file = '{rules}'"
        );
        let s3 = format!("AWS_ENDPOINT_URL=https://{S3_ADDRESS}\nAWS_CA_BUNDLE={authority}");
        Self::new(home, &format!("sslmode=verify-full&sslrootcert={authority}"), &s3, &settings)
    }

    fn new(home: Home, query: &str, s3: &str, settings: &str) -> Self {
        let secrets = format!(
            "PGPASSWORD={DATABASE_PASSWORD}\nAWS_ACCESS_KEY_ID=console\nAWS_SECRET_ACCESS_KEY={S3_PASSWORD}\n{s3}"
        );
        let (credentials, password) =
            (home.write("credentials", secrets), home.write("password", DATABASE_PASSWORD));
        let server = format!("postgres://console@127.0.0.1?{query}");
        let mut services = Self { postgres: None, s3: None, server, credentials, home };
        fs::create_dir_all(services.home.path("objects").join(BUCKET)).unwrap();
        let mut initdb = services.postgres_program("initdb");
        initdb.args([
            "-D",
            "database",
            "-U",
            "console",
            "-E",
            "UTF8",
            "-A",
            "scram-sha-256",
            "--no-sync",
            "--pwfile",
            &password,
        ]);
        services.home.start(&mut initdb).finish().ok();
        services.home.write(
            "database/postgresql.auto.conf",
            format!("unix_socket_directories = ''\nmax_connections = 300\n{settings}"),
        );
        services.start_s3();
        services.start_postgres();
        services
    }

    /// Makes an empty database, and gives the flags for a console in it.
    pub fn new_storage(&self) -> Vec<String> {
        shared_storage::create(&self.server, &self.credentials)
    }

    /// PostgreSQL refuses to run as root, so it sees root as `nobody`.
    pub fn postgres_program(&self, name: &str) -> Command {
        let mut command = self.home.program("unshare");
        command
            .args(["--map-user=nobody", &format!("{POSTGRES_PROGRAMS}/{name}")])
            .env("PGPASSWORD", DATABASE_PASSWORD);
        command
    }

    pub fn start_postgres(&mut self) {
        self.postgres =
            Some(self.home.start(self.postgres_program("postgres").args(["-D", "database"])));
        self.postgres.as_ref().unwrap().await_err("ready to accept connections");
    }

    /// It saves nothing first, as in a crash.
    pub fn stop_postgres(&mut self) {
        let postgres = self.postgres.take().unwrap();
        signal(postgres.pid(), Signal::QUIT);
        postgres.finish();
    }

    pub fn start_s3(&mut self) {
        let mut minio =
            self.home.program(concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/minio/bin/minio"));
        minio.args(["server", "objects", "--address", S3_ADDRESS, "--certs-dir", "certs"]);
        minio.envs([
            ("MINIO_ROOT_USER", "console"),
            ("MINIO_ROOT_PASSWORD", S3_PASSWORD),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ]);
        let s3 = self.s3.insert(self.home.start(&mut minio));
        wait_until("the S3 server", || {
            (s3.out() + &s3.err()).contains("API:") && TcpStream::connect(S3_ADDRESS).is_ok()
        });
    }

    pub fn stop_s3(&mut self) {
        self.s3 = None;
    }
}
