//! Fuzz targets for this crate's parsers.

use std::sync::Arc;

use ac_fuzz::Target;

use crate::{Masker, Secrets, TerminalMasker};

const SECRET: &str = "Q7/\"ä QZ";

pub fn targets() -> Vec<Target> {
    let secrets = Arc::new(Secrets::new([SECRET.into()].into()));
    let key =
        "-----BEGIN RSA PRIVATE KEY-----\nMIIEaB3aB3aB3aB3aB3aB3\n-----END RSA PRIVATE KEY-----";
    let token = format!(" ghp_{} Q7%2F%22%C3%A4%20QZ", "aB3".repeat(12));
    vec![Target::bytes("mask", &[SECRET, key, &token], move |output| mask(&secrets, output))]
}

fn mask(secrets: &Arc<Secrets>, output: &[u8]) {
    let whole = Masker::new(secrets.clone()).finish_with(output);
    assert!(memchr::memmem::find(&whole, SECRET.as_bytes()).is_none());
    let mut masker = TerminalMasker::new(secrets.clone());
    let chunks = output.chunks(1 + output.len() % 13);
    let mut shown = Vec::from_iter(chunks.flat_map(|chunk| masker.push(chunk)));
    shown.extend(masker.finish());
    assert_eq!(shown.escape_ascii().to_string(), whole.escape_ascii().to_string());
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
