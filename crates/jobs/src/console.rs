//! The way from a job to its console, which has its files and its secrets.

use ac_blobs::{FetchError, Fetcher};
use ac_config::masking::{self, JobSecret};
use ac_journal::{Plan, Principal};
use ac_protocol::{ErrorCode, Fault, Id};
use tokio::sync::watch;

/// The link's latest connection.
#[derive(Clone, Default)]
pub struct ConsoleLink(watch::Sender<Option<Connection>>);

#[derive(Clone)]
struct Connection {
    pairing: Principal,
    fetcher: Fetcher,
    wants_timestamps: bool,
}

impl ConsoleLink {
    /// Takes a new connection. Its end must close the fetcher.
    pub fn connect(&self, pairing: Principal, fetcher: Fetcher, wants_timestamps: bool) {
        self.0.send_replace(Some(Connection { pairing, fetcher, wants_timestamps }));
    }

    /// Whether a pairing's jobs get `time` events. A console that does not know them would number
    /// them, and its followers would lose their place when it is upgraded.
    pub(crate) fn wants_timestamps(&self, pairing: &Principal) -> bool {
        let has_asked = |it: &Connection| it.pairing == *pairing && it.wants_timestamps;
        !pairing.is_link() || self.0.borrow().as_ref().is_some_and(has_asked)
    }

    /// Runs `fetch` on one connection after another, until one lasts long enough. The caller must
    /// bound the wait.
    pub(crate) async fn fetch<T, Run: Future<Output = Result<T, FetchError>>>(
        &self,
        pairing: &Principal,
        fetch: impl Fn(Fetcher) -> Run,
    ) -> Result<T, Fault> {
        if !pairing.is_link() {
            return Err(Fault::new(ErrorCode::NotFound, "this machine does not have them"));
        }
        let mut connections = self.0.subscribe();
        loop {
            let current = connections.borrow_and_update().clone();
            if let Some(Connection { pairing: paired, fetcher, .. }) = current {
                if paired != *pairing {
                    return Err(Fault::new(ErrorCode::Revoked, "its console is no longer paired"));
                }
                match fetch(fetcher).await {
                    Ok(value) => return Ok(value),
                    Err(FetchError::Disconnected) => {}
                    Err(FetchError::Refused(fault)) => return Err(fault),
                    Err(error) => return Err(Fault::new(ErrorCode::Failed, error.to_string())),
                }
            }
            // This holds a sender, so the channel stays open.
            let _ = connections.changed().await;
        }
    }

    /// Fetches a secret's value, and masks it from the next refresh on.
    pub(crate) async fn secret(
        &self,
        pairing: &Principal,
        job: &Id,
        plan: &Plan,
        name: &str,
    ) -> Result<String, Fault> {
        let job = plan.part_of.as_ref().unwrap_or(job);
        let fetch = |fetcher: Fetcher| async move { fetcher.secret(job, name).await };
        let value = self.fetch(pairing, fetch).await?;
        let tree = plan.workspace.working_tree().map(Into::into);
        masking::remember_job_secret(JobSecret { name: name.into(), value: value.clone(), tree });
        Ok(value)
    }
}
