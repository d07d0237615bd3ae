//! Asks machines whether they have a repository, and remembers for a while what they said.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_console_store::Lane;
use ac_protocol::Id;
use derive_new::new;
use serde_json::json;
use tokio::time::Instant;

use super::choice::ProbeResult;
use crate::services::requests::Requests;

/// How long a machine has to say whether it has a repository.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A repository is seldom removed, and a waiting job should soon find one that is added.
const USABLE_AGE: Duration = Duration::from_secs(300);
const UNUSABLE_AGE: Duration = Duration::from_secs(15);

/// A machine, the plugin that asks, and the repository.
type Question = (Id, Id, Option<String>);

#[derive(new)]
pub struct Probes {
    requests: Arc<Requests>,
    /// Each result, with the time until which it holds.
    #[new(default)]
    known: Mutex<HashMap<Question, (ProbeResult, Instant)>>,
}

impl Probes {
    pub fn known(&self, machine: &Id, lane: &Lane) -> Option<ProbeResult> {
        let found = self.results().get(&question(machine, lane)).copied();
        found.filter(|&(_, until)| Instant::now() < until).map(|(result, _)| result)
    }

    /// Notes that a machine is about to be asked, so that it is asked only once.
    pub fn begin(&self, machine: &Id, lane: &Lane) {
        self.record(machine, lane, ProbeResult::NotAsked);
    }

    pub async fn ask(&self, machine: &Id, lane: &Lane) -> ProbeResult {
        let input = json!({ "name": lane.repo });
        let answer = self.requests.ask(machine, &lane.plugin, "repos.status", input, TIMEOUT).await;
        let result = ProbeResult::of(answer.as_ref().map(|it| it.get()));
        self.record(machine, lane, result);
        result
    }

    pub fn forget_old(&self) {
        self.results().retain(|_, (_, until)| Instant::now() < *until);
    }

    fn record(&self, machine: &Id, lane: &Lane, result: ProbeResult) {
        let age = if result == ProbeResult::Usable { USABLE_AGE } else { UNUSABLE_AGE };
        self.results().insert(question(machine, lane), (result, Instant::now() + age));
    }

    fn results(&self) -> MutexGuard<'_, HashMap<Question, (ProbeResult, Instant)>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn question(machine: &Id, lane: &Lane) -> Question {
    (machine.clone(), lane.plugin.clone(), lane.repo.clone())
}
