//! Limits who asks for the short codes that pair a machine or sign a command line in, and who
//! guesses at them.

use std::net::IpAddr;

use ac_console_store::{AttemptLimiter, Error, Result, Store};
use ac_protocol::ErrorCode;

use super::auth::Caller;

const PAIRING_REQUESTS_PER_MINUTE: u32 = 20;
const WRONG_CODES_PER_MINUTE: u32 = 10;

pub struct CodeLimits {
    pairing_requests: AttemptLimiter,
    /// By the hash of the caller's token.
    wrong_codes: AttemptLimiter,
}

impl CodeLimits {
    pub fn new(store: &Store) -> Self {
        Self {
            pairing_requests: AttemptLimiter::per_minute(
                store.clone(),
                "pairing",
                PAIRING_REQUESTS_PER_MINUTE,
            ),
            wrong_codes: AttemptLimiter::per_minute(store.clone(), "code", WRONG_CODES_PER_MINUTE),
        }
    }

    pub(super) async fn admit_pairing_request(&self, client: IpAddr) -> Result<()> {
        if self.pairing_requests.admit(&client.to_string()).await? {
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
        let token = hex::encode(caller.token.0);
        if !self.wrong_codes.admit(&token).await? {
            return Err(Error::refused(ErrorCode::Busy, "too many wrong codes; wait a minute"));
        }
        let found = attempt.await?;
        self.wrong_codes.refund(&token).await;
        Ok(found)
    }
}
