//! Encrypts secrets with DPAPI, whose key is derived from the user's logon.

use std::{
    io,
    ptr::{null, null_mut},
    slice,
};

use windows_sys::{
    Win32::Security::Cryptography::{
        CRYPT_INTEGER_BLOB as Blob, CRYPTPROTECT_UI_FORBIDDEN as NO_UI, CryptProtectData,
        CryptUnprotectData,
    },
    core::BOOL,
};

use super::{Local, check};

const PREFIX: &str = "dpapi:";

pub fn seal(secret: &str) -> io::Result<String> {
    // SAFETY: both blobs are valid, and the rest is optional.
    let sealed = transform(secret.as_bytes(), |input, output| unsafe {
        CryptProtectData(input, null(), null(), null(), null(), NO_UI, output)
    })?;
    Ok(format!("{PREFIX}{}", hex::encode(sealed)))
}

pub fn unseal(stored: &str) -> io::Result<String> {
    let sealed = stored.strip_prefix(PREFIX).and_then(|digits| hex::decode(digits).ok());
    let sealed = sealed.ok_or_else(|| io::Error::other("Windows did not encrypt it"))?;
    // SAFETY: both blobs are valid, and the rest is optional.
    let secret = transform(&sealed, |input, output| unsafe {
        CryptUnprotectData(input, null_mut(), null(), null(), null(), NO_UI, output)
    })?;
    String::from_utf8(secret).map_err(io::Error::other)
}

fn transform(bytes: &[u8], call: impl FnOnce(&Blob, &mut Blob) -> BOOL) -> io::Result<Vec<u8>> {
    let len = bytes.len().try_into().map_err(io::Error::other)?;
    let mut output = Blob::default();
    check(call(&Blob { cbData: len, pbData: bytes.as_ptr().cast_mut() }, &mut output))?;
    let data = Local(output.pbData);
    if data.0.is_null() {
        return Ok(Vec::new());
    }
    // SAFETY: the call allocated this many bytes.
    Ok(unsafe { slice::from_raw_parts(data.0, output.cbData as usize) }.to_vec())
}
