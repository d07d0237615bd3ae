//! Takes a coding runtime's keys out of its environment, and makes it trust the helper that adds
//! them to its requests.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use ac_egress::{Keys, Server};

use crate::view::Environment;

/// The folder of a session that holds the authorities. The job can read it.
pub const FOLDER: &str = "authorities";
/// Programs add this file's authorities to their own.
const EXTRA_VARIABLES: [&str; 2] = ["CODEX_CA_CERTIFICATE", "NODE_EXTRA_CA_CERTS"];
/// They use this file's in place of their own.
const BUNDLE_VARIABLES: [&str; 3] = ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"];

/// `servers` has the servers that each variable's key is for.
pub fn substitute(
    servers: &BTreeMap<String, Vec<Server>>,
    environment: &mut Environment,
    session: &Path,
) -> io::Result<Keys> {
    let mut keys = Keys::default();
    for (name, servers) in servers {
        if let Some(value) = environment.get_mut(&OsString::from(name)).filter(|it| !it.is_empty())
        {
            *value = keys.add(&value.to_string_lossy(), servers.clone()).into();
        }
    }
    let named = |variables: &[&str]| -> String {
        let files = variables.iter().filter_map(|name| environment.get(&OsString::from(name)));
        files.map(PathBuf::from).flat_map(fs::read_to_string).map(|text| text + "\n").collect()
    };
    let extra = named(&EXTRA_VARIABLES);
    let trusted = || ac_net::system_authorities() + &named(&BUNDLE_VARIABLES) + &extra;
    let Some([own, trusted]) = keys.prepare_tls(trusted)? else { return Ok(keys) };
    for (name, others, variables) in
        [("extra.pem", extra, &EXTRA_VARIABLES[..]), ("all.pem", trusted, &BUNDLE_VARIABLES)]
    {
        let file = session.join(FOLDER).join(name);
        fs::write(&file, format!("{own}{others}"))?;
        environment.extend(variables.iter().map(|name| (name.into(), file.clone().into())));
    }
    Ok(keys)
}
