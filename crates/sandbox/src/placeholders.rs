//! Takes a coding runtime's secrets out of its files and variables, and makes it trust the helper
//! that adds them to its requests.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use ac_egress::{Keys, NetworkPolicy};
use ac_logins::{Credentials, Plan, Server};

use crate::view::Environment;

/// The folder of a session that holds the authorities. The job can read it.
pub const FOLDER: &str = "authorities";
/// Programs add this file's authorities to their own.
const EXTRA_VARIABLES: [&str; 2] = ["CODEX_CA_CERTIFICATE", "NODE_EXTRA_CA_CERTS"];
/// They use this file's in place of their own.
const BUNDLE_VARIABLES: [&str; 3] = ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"];

/// Also opens the servers that the owner has set the runtime up to use.
pub fn substitute(
    plan: &Plan,
    environment: &mut Environment,
    network: &mut NetworkPolicy,
    session: &Path,
) -> io::Result<Keys> {
    let credentials = Credentials::substitute(plan, environment, session)?;
    network.local.extend(credentials.configured_servers().iter().filter_map(Server::pattern));
    let mut keys = Keys::new(credentials, session.into());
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
