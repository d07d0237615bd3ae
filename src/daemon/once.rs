//! `serve --once`: the machine takes one job from its console, delivers it, and leaves the fleet.

use std::time::Duration;

use ac_config::{Credential, Folders, Format};
use ac_dispatch::AppState;
use ac_jobs::Intake;
use ac_journal::{Principal, Scope, audit::Audit};
use ac_net::{Backoff, Dialler};
use ac_os::describe;
use ac_protocol::{Timestamp, pairing::RevokeRequest};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::DaemonError;

const FILE: &str = "once.json";
const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const POLL: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// How long a console that has the job's result may take to hear that the machine leaves.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(600);
/// The same, for a machine that is told to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Keeps an agent that is started again from taking a second job.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    /// The digest of the credential that it began with.
    credential: String,
    began_at: Timestamp,
}

pub struct Once {
    app: AppState,
    folders: Folders,
    credential: Credential,
    pairing: Principal,
}

impl Once {
    /// Limits the machine to one job. Call this before the link starts.
    pub async fn begin(app: &AppState, folders: &Folders) -> Result<Self, DaemonError> {
        let pairing = app.jobs.live_pairing().borrow().clone();
        let (credential, pairing) =
            Credential::load(folders)?.zip(pairing).ok_or(DaemonError::NotPaired)?;
        let path = folders.state.join(FILE);
        let digest = credential.digest();
        let earlier = FORMAT.load::<Record>(&path)?.filter(|it| it.credential == digest);
        let record = earlier.unwrap_or(Record { credential: digest, began_at: ac_os::now() });
        FORMAT.save(&path, &record)?;
        let once = Self { app: app.clone(), folders: folders.clone(), credential, pairing };
        let scope = Scope::of(&once.pairing);
        let newest = app.journal.read(move |db| db.recent_jobs(&scope, 1)).await?;
        let has_had_job = newest.iter().any(|(_, job)| job.created_at >= record.began_at);
        let intake =
            if has_had_job || once.has_work().await? { Intake::Closed } else { Intake::One };
        app.jobs.intake().send_replace(intake);
        Ok(once)
    }

    /// Waits until the console has all of the one job, and leaves.
    pub async fn serve(&self) -> Result<(), DaemonError> {
        let mut intake = self.app.jobs.intake().subscribe();
        let mut live = self.app.jobs.live_pairing();
        let delivered = async {
            let _ = intake.wait_for(|it| *it == Intake::Closed).await;
            while self.has_work().await? {
                sleep(POLL).await;
            }
            Ok::<_, DaemonError>(())
        };
        tokio::select! {
            delivered = delivered => delivered?,
            _ = live.wait_for(|it| it.as_ref() != Some(&self.pairing)) => return Err(DaemonError::NotPaired),
        }
        self.leave(LEAVE_TIMEOUT).await
    }

    /// Leaves if the machine has no job, as when an autoscaler stops a spare one.
    pub async fn stop(&self) -> Result<(), DaemonError> {
        self.app.jobs.intake().send_replace(Intake::Closed);
        // This waits for a job that is being admitted.
        let _ = self.app.dispatcher.load().await;
        if self.has_work().await? { Ok(()) } else { self.leave(STOP_TIMEOUT).await }
    }

    async fn has_work(&self) -> Result<bool, DaemonError> {
        let pairing = self.pairing.clone();
        Ok(!self.app.journal.read(move |db| db.unacked_jobs(&pairing)).await?.is_empty())
    }

    async fn leave(&self, limit: Duration) -> Result<(), DaemonError> {
        let mut request = RevokeRequest::new(self.credential.token.clone());
        request.leave = true;
        let dialler = Dialler::new(self.credential.access.clone());
        let mut backoff = Backoff::new(MAX_BACKOFF);
        let mut cause = "it did not answer".to_owned();
        let tell = async {
            while let Err(error) = dialler.revoke(&request).await {
                cause = describe(&error);
                sleep(backoff.next_delay()).await;
            }
        };
        if timeout(limit, tell).await.is_err() {
            return Err(DaemonError::CannotLeave(cause));
        }
        Credential::remove(&self.folders)?;
        let details = json!({ "pairing": self.pairing.to_string() });
        Audit::of(&self.folders.state).record("pairing.removed", details);
        tracing::info!("left the fleet of {}", self.credential.access.url);
        Ok(())
    }
}
