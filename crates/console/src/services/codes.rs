//! Limits who asks for the short codes that pair a machine or sign a command line in, and who
//! guesses at them.

use std::net::IpAddr;

use ac_console_store::{Error, Result};
use ac_os::token::TokenHash;
use ac_protocol::ErrorCode;
use ac_rate_limit::{KeyedLimiter, Limit};
use tokio::time::Instant;

use super::auth::Caller;

const PAIRING_REQUESTS_PER_MINUTE: u32 = 20;
const WRONG_CODES_PER_MINUTE: u32 = 10;

pub struct CodeLimits {
    pairing_requests: KeyedLimiter<IpAddr>,
    /// By the hash of the caller's token.
    wrong_codes: KeyedLimiter<TokenHash>,
}

impl Default for CodeLimits {
    fn default() -> Self {
        Self {
            pairing_requests: KeyedLimiter::new(Limit::per_minute(PAIRING_REQUESTS_PER_MINUTE)),
            wrong_codes: KeyedLimiter::new(Limit::per_minute(WRONG_CODES_PER_MINUTE)),
        }
    }
}

impl CodeLimits {
    pub(super) fn admit_pairing_request(&self, client: IpAddr) -> Result<()> {
        if self.pairing_requests.admit(client, Instant::now()) {
            return Ok(());
        }
        let message = "too many pairing requests from this address; wait a minute";
        Err(Error::refused(ErrorCode::Busy, message))
    }

    /// Counts an attempt to use a code before it is made, so that parallel guesses cannot pass the
    /// limit. One that succeeds does not count.
    pub(super) async fn attempt<T>(
        &self,
        caller: &Caller,
        attempt: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if !self.wrong_codes.admit(caller.token, Instant::now()) {
            return Err(Error::refused(ErrorCode::Busy, "too many wrong codes; wait a minute"));
        }
        let found = attempt.await?;
        self.wrong_codes.refund(&caller.token);
        Ok(found)
    }
}
