//! Where the shared services are, and how to sign in to them.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use object_store::{
    BackoffConfig, Certificate, ClientOptions, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    local::LocalFileSystem,
    path::Path,
    prefix::PrefixStore,
};
use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;

use super::objects::Objects;
use crate::OpenError;

/// A request is tried again for this long. Callers that can wait longer try again themselves.
const RETRY_TIME: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// It has no `Debug`, so that no log can show it.
#[derive(Clone)]
pub struct SharedSettings {
    pub database: Url,
    pub object_store: Url,
    /// `PGPASSWORD`, and the variables that start with `AWS_`.
    pub variables: BTreeMap<String, String>,
}

impl SharedSettings {
    /// Unless the URL or `PGSSLMODE` says otherwise, a database on another host must show a valid certificate.
    pub fn database(&self) -> Result<PgConnectOptions, OpenError> {
        let mut options =
            PgConnectOptions::from_url(&self.database).map_err(invalid("the database's URL"))?;
        let has_mode = self.database.query_pairs().any(|(key, _)| key == "sslmode")
            || std::env::var_os("PGSSLMODE").is_some();
        if !has_mode && options.get_socket().is_none() && !is_local(options.get_host()) {
            options = options.ssl_mode(PgSslMode::VerifyFull);
        }
        Ok(match self.variables.get("PGPASSWORD") {
            Some(password) => options.password(password),
            None => options,
        })
    }

    pub(super) fn objects(&self) -> Result<Objects, OpenError> {
        const URL: &str = "the object store's URL";
        let url = &self.object_store;
        if url.scheme() == "file" {
            let path =
                url.to_file_path().map_err(|()| invalid(URL)("give file:///ABSOLUTE/PATH"))?;
            ac_os::files::create_private_dir(&path).map_err(OpenError::io("create", &path))?;
            let files = LocalFileSystem::new_with_prefix(path).map_err(invalid(URL))?;
            return Ok(Objects::new(Arc::new(
                files.with_fsync(true).with_automatic_cleanup(false),
            )));
        }
        let bucket = url
            .host_str()
            .filter(|_| url.scheme() == "s3")
            .ok_or_else(|| invalid(URL)("give s3://BUCKET/PREFIX or file:///PATH"))?;
        let prefix = Path::from_url_path(url.path()).map_err(invalid(URL))?;
        // Its HTTP client has no cryptography of its own. This fails only if it is done already.
        #[expect(deprecated, reason = "ring builds with a C compiler alone")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let s3 = self
            .s3()?
            .with_bucket_name(bucket)
            .build()
            .map_err(invalid("the object store's settings"))?;
        Ok(Objects::new(Arc::new(PrefixStore::new(s3, prefix))))
    }

    fn s3(&self) -> Result<AmazonS3Builder, OpenError> {
        let endpoint = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]
            .iter()
            .find_map(|name| self.variables.get(*name));
        let endpoint =
            endpoint.map(|it| Url::parse(it)).transpose().map_err(invalid("AWS_ENDPOINT_URL"))?;
        let is_plain = endpoint.as_ref().is_some_and(|it| it.scheme() == "http");
        let is_allowed =
            self.variables.get("AWS_ALLOW_HTTP").is_some_and(|it| it.eq_ignore_ascii_case("true"));
        if is_plain
            && !is_allowed
            && !endpoint.as_ref().and_then(Url::host_str).is_some_and(is_local)
        {
            return Err(invalid("AWS_ENDPOINT_URL")(
                "use https, or set AWS_ALLOW_HTTP=true on a network that you trust",
            ));
        }
        let mut client =
            ClientOptions::new().with_allow_http(is_plain).with_timeout(REQUEST_TIMEOUT);
        if let Some(path) = self.variables.get("AWS_CA_BUNDLE") {
            let pem = std::fs::read(path).map_err(OpenError::io("read", path.as_ref()))?;
            let authorities =
                Certificate::from_pem_bundle(&pem).map_err(invalid("AWS_CA_BUNDLE"))?;
            client = authorities.into_iter().fold(client, ClientOptions::with_root_certificate);
        }
        let retry = RetryConfig {
            backoff: BackoffConfig::default(),
            max_retries: 4,
            retry_timeout: RETRY_TIME,
        };
        // What is stored has checksums of its own, so it is not hashed again for the signature.
        let builder = AmazonS3Builder::new()
            .with_client_options(client)
            .with_retry(retry)
            .with_unsigned_payload(true);
        let known = self.variables.iter().filter_map(|(name, value)| {
            Some((name.to_ascii_lowercase().parse::<AmazonS3ConfigKey>().ok()?, value))
        });
        Ok(known.fold(builder, |builder, (key, value)| builder.with_config(key, value)))
    }
}

fn is_local(host: &str) -> bool {
    host == "localhost"
        || host.starts_with('/')
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
}

fn invalid<E: std::fmt::Display>(what: &'static str) -> impl FnOnce(E) -> OpenError {
    move |cause| OpenError::Unusable(format!("cannot use {what}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(database: &str, endpoint: &str) -> SharedSettings {
        let variables = [("AWS_ENDPOINT_URL".into(), endpoint.into())].into();
        SharedSettings {
            database: database.parse().unwrap(),
            object_store: "s3://b".parse().unwrap(),
            variables,
        }
    }

    #[test]
    fn another_host_is_reached_over_verified_tls_unless_the_user_says_otherwise() {
        let verifies = |url| {
            matches!(settings(url, "").database().unwrap().get_ssl_mode(), PgSslMode::VerifyFull)
        };
        assert!(verifies("postgres://db.example/ac"));
        assert!(
            !verifies("postgres://db.example/ac?sslmode=disable")
                && !verifies("postgres://127.0.0.1/ac")
        );
        let is_taken = |endpoint| settings("postgres:///ac", endpoint).s3().is_ok();
        assert!(
            is_taken("https://s3.example")
                && is_taken("http://[::1]:9000")
                && !is_taken("http://s3.example")
        );
    }
}
