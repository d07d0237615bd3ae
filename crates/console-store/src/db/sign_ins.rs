//! Command lines that wait for a user to sign them in.

use ac_console_api::SignInRequest;
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Id, Timestamp, pairing::OAuthErrorCode};

use super::{
    CODE_LIFETIME, Db, json, optional_id,
    pairing::{new_user_code, normalize_code},
};
use crate::{Error, Result, after};

/// Anyone can ask, so the number of undecided requests is limited.
const MAX_PENDING_SIGN_INS: u32 = 1000;

impl Db<'_> {
    /// Stores a request, and returns its device code and its user code.
    pub fn add_sign_in(
        self,
        host: String,
        address: String,
        now: Timestamp,
    ) -> Result<(String, String)> {
        self.execute("DELETE FROM sign_ins WHERE expires_at <= ?", [now])?;
        if self.count("SELECT count(*) FROM sign_ins", [])? >= MAX_PENDING_SIGN_INS {
            let message = "too many sign-ins await approval; try again in ten minutes";
            return Err(Error::refused(ErrorCode::Busy, message));
        }
        let request = SignInRequest { user_code: new_user_code(), host, address };
        let device_code = ac_os::token::generate("acd");
        let row = (
            TokenHash::of(&device_code).0,
            normalize_code(&request.user_code),
            serde_json::to_string(&request)?,
            after(now, CODE_LIFETIME),
        );
        self.execute("INSERT INTO sign_ins VALUES (?, ?, ?, ?, false, NULL)", row)?;
        Ok((device_code, request.user_code))
    }

    /// Finds the undecided request with this user code, ignoring case and punctuation.
    pub fn sign_in_request(self, typed: &str, now: Timestamp) -> Result<SignInRequest> {
        let sql = "SELECT request FROM sign_ins WHERE user_code = ? AND NOT is_decided AND expires_at > ?";
        self.first(sql, (normalize_code(typed), now), |row| json(row, 0))?.ok_or_else(|| {
            let message = "that code is wrong, used or older than ten minutes; run `ac-agent console signin` again for a new one";
            Error::refused(ErrorCode::NotFound, message)
        })
    }

    /// Approves a request in a session's name, or with none denies it.
    pub fn decide_sign_in(
        self,
        typed: &str,
        approver: Option<&Id>,
        now: Timestamp,
    ) -> Result<SignInRequest> {
        let request = self.sign_in_request(typed, now)?;
        let sql = "UPDATE sign_ins SET is_decided = true, approver = ? WHERE user_code = ?";
        self.execute(sql, (approver.map(Id::as_str), normalize_code(typed))).map(|_| request)
    }

    /// Answers one poll. An approved request is given once, with the session that approved it.
    pub fn poll_sign_in(
        self,
        device_code: &str,
        now: Timestamp,
    ) -> Result<Result<(SignInRequest, Id), OAuthErrorCode>> {
        let hash = TokenHash::of(device_code).0;
        let sql = "SELECT request, expires_at <= ?, is_decided, approver FROM sign_ins WHERE device_hash = ?";
        let found = self.first(sql, (now, hash), |row| {
            Ok((json(row, 0)?, row.get(1)?, row.get(2)?, optional_id(row, 3)?))
        })?;
        Ok(match found {
            None => Err(OAuthErrorCode::InvalidGrant),
            Some((_, true, ..)) => Err(OAuthErrorCode::ExpiredToken),
            Some((_, _, false, _)) => Err(OAuthErrorCode::AuthorizationPending),
            Some((request, .., approver)) => {
                self.execute("DELETE FROM sign_ins WHERE device_hash = ?", [hash])?;
                approver.map(|it| (request, it)).ok_or(OAuthErrorCode::AccessDenied)
            }
        })
    }
}
