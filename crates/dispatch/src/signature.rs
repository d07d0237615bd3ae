//! Checks requests' signatures. On a machine with trusted keys, a console can forward a request
//! but cannot make one up.

use ac_config::Policy;
use ac_protocol::{ErrorCode, Fault, Timestamp, frame::Request, signing::NAMESPACE};
use ssh_key::{HashAlg, SshSig};

use crate::Origin;

/// A day more than a console lets a request wait.
const MAX_LIFETIME_MS: i64 = 8 * 24 * 3600 * 1000;

/// Gives the fingerprint of the trusted key that signed this very request for this machine.
/// The owner's own requests need none.
pub fn check(
    policy: &Policy,
    origin: &Origin,
    request: &Request,
    now: Timestamp,
) -> Result<Option<String>, Fault> {
    let refuse = |why: &str| {
        Fault::new(
            ErrorCode::BadSignature,
            format!("this machine acts only on signed requests, and {why}"),
        )
    };
    let machine = match origin {
        Origin::Link { machine, .. } => machine,
        Origin::Http => return Err(refuse("the legacy API and MCP cannot carry a signature")),
        Origin::Local | Origin::Schedule { is_owners: true, .. } => return Ok(None),
        Origin::Schedule { signer, .. } => {
            let signer = signer.clone().filter(|key| policy.trusts_key(key));
            return signer.map(Some).ok_or_else(|| refuse("no trusted key signed this schedule"));
        }
    };
    let signature = request
        .signature
        .as_ref()
        .ok_or_else(|| refuse("this one has none; add --sign-key KEY"))?;
    let ssh = SshSig::from_pem(signature.ssh.trim())
        .map_err(|_| refuse("the signature is unreadable"))?;
    let fingerprint = ssh.public_key().fingerprint(HashAlg::Sha256).to_string();
    let key = policy.trusted_keys().find(|key| key.key_data() == ssh.public_key());
    let key = key.ok_or_else(|| refuse(&format!("does not trust the key {fingerprint}")))?;
    let message =
        signature.message(machine, &request.plugin, &request.id, &request.verb, &request.body);
    key.verify(NAMESPACE, &message, &ssh)
        .map_err(|_| refuse("the signature is for another request or machine"))?;
    if now > signature.expires_at {
        return Err(refuse("the signature has expired; sign again, and check both clocks"));
    } else if signature.expires_at.saturating_sub(signature.signed_at.min(now)) > MAX_LIFETIME_MS {
        return Err(refuse("a signature may last at most eight days"));
    }
    Ok(Some(fingerprint))
}
