//! Decides which machines get a job. It does no I/O.

use std::{
    collections::{BTreeMap, HashMap},
    hash::BuildHasher,
    time::Duration,
};

use ac_console_api::Machine;
use ac_console_store::{Candidate, Lane, json_bounds, person_of};
use ac_protocol::{
    ErrorCode, Fault, Id,
    inputs::{is_repo_url, repo_url_matches},
    job::{JobSpec, Permission},
};
use tokio::time::Instant;

/// For a single job, this many of the least busy machines are probed together.
const PROBES_PER_ROUND: usize = 4;
/// No machine is probed after this long, so that the caller gets an answer before it gives up.
const PLACEMENT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REASONS_SHOWN: usize = 5;

/// Whether a machine can run a lane's jobs.
#[derive(Debug, PartialEq, Eq)]
pub enum Fit {
    Yes,
    /// It must be asked whether it has the repository.
    Unknown,
    /// It can once another job has left the checkout.
    Later,
    No(String),
}

/// What machines have said of the job's repository so far.
#[derive(Clone)]
pub struct RepoProbes {
    /// After this, no more machines are asked.
    pub deadline: Instant,
    results: HashMap<Id, ProbeResult>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProbeResult {
    Usable,
    NoRepository,
    NoAnswer,
    NotAsked,
}

/// Is shown machines in the order of [`rank`] while it [`wants_more`](Self::wants_more), and then
/// [decides](Self::decide).
pub struct Chooser<'a> {
    lane: &'a Lane,
    /// The job runs on every machine that fits, and not on one.
    all: bool,
    probes: &'a RepoProbes,
    chosen: Vec<Machine>,
    to_probe: Vec<Id>,
    skipped: BTreeMap<String, String>,
}

#[derive(Debug)]
pub enum Decision {
    /// `skipped` has the reason for each machine that was passed over, by its name.
    Place {
        machines: Vec<Machine>,
        skipped: BTreeMap<String, String>,
    },
    /// Ask these whether they have the job's repository, and then choose again.
    Probe(Vec<Id>),
    Refuse(Fault),
}

/// Orders machines by the share of their slots that are in use, with the offline ones last.
pub fn rank(
    mut candidates: Vec<Candidate>,
    is_online: impl Fn(&Id) -> bool,
    tie_breaker: &impl BuildHasher,
) -> Vec<Id> {
    candidates.sort_by_cached_key(|Candidate { id, taken, slots }| {
        let share = (u64::from(*taken) << 16) / u64::from(*slots).max(1);
        (!is_online(id), share, tie_breaker.hash_one(id))
    });
    candidates.into_iter().map(|candidate| candidate.id).collect()
}

impl RepoProbes {
    pub fn new(now: Instant) -> Self {
        Self { deadline: now + PLACEMENT_TIMEOUT, results: HashMap::new() }
    }

    pub fn record(&mut self, machine: Id, result: ProbeResult) {
        self.results.insert(machine, result);
    }
}

impl ProbeResult {
    /// Reads a machine's answer to `repos.status`. Most refusals count as usable, because a plugin
    /// may be allowed to run jobs and not to read repositories.
    pub fn of(answer: Option<&str>) -> Self {
        let Some(answer) = answer else { return Self::NoAnswer };
        match json_bounds::refusal(answer.as_bytes()).map(|fault| fault.code) {
            Some(ErrorCode::NotFound) => Self::NoRepository,
            Some(ErrorCode::Expired) => Self::NoAnswer,
            _ => Self::Usable,
        }
    }
}

impl<'a> Chooser<'a> {
    pub fn new(lane: &'a Lane, all: bool, probes: &'a RepoProbes) -> Self {
        Self {
            lane,
            all,
            probes,
            chosen: Vec::new(),
            to_probe: Vec::new(),
            skipped: BTreeMap::new(),
        }
    }

    pub fn wants_more(&self) -> bool {
        self.all || (self.chosen.is_empty() && self.to_probe.len() < PROBES_PER_ROUND)
    }

    pub fn consider(&mut self, machine: Machine) {
        if machine.revoked {
            return;
        }
        match fit(&machine, self.lane, self.probes.results.get(&machine.id).copied()) {
            Fit::Yes | Fit::Later => self.chosen.push(machine),
            Fit::Unknown => self.to_probe.push(machine.id),
            Fit::No(reason) => drop(self.skipped.insert(machine.name, reason)),
        }
    }

    pub fn decide(mut self) -> Decision {
        if !self.to_probe.is_empty() {
            return Decision::Probe(self.to_probe);
        }
        if self.chosen.is_empty() {
            return Decision::Refuse(no_machine(self.lane, &self.skipped));
        }
        self.chosen.sort_by_cached_key(|machine| machine.name.to_ascii_lowercase());
        Decision::Place { machines: self.chosen, skipped: self.skipped }
    }
}

/// `probed` is what the machine has said of the lane's repository.
pub fn fit(machine: &Machine, lane: &Lane, probed: Option<ProbeResult>) -> Fit {
    let repo = lane.repo.as_deref().filter(|repo| !is_repo_url(repo));
    Fit::No(match (why_ineligible(machine, lane), repo, probed) {
        (Some(reason), ..) => reason,
        (_, None, _) | (.., Some(ProbeResult::Usable)) => return Fit::Yes,
        (.., None) => return Fit::Unknown,
        (_, Some(repo), Some(ProbeResult::NoRepository)) => format!("has no repository {repo:.64}"),
        (.., Some(ProbeResult::NoAnswer)) => "does not answer".into(),
        (.., Some(ProbeResult::NotAsked)) => "was not asked in time".into(),
    })
}

/// Why a machine cannot run a job, by what it has offered.
fn why_ineligible(machine: &Machine, lane: &Lane) -> Option<String> {
    let Lane { plugin, labels, requires, runtime, permission, repo, .. } = lane;
    if let Some(label) = labels.difference(&machine.labels).next() {
        return Some(format!("lacks the label {label}"));
    }
    let offer = &machine.profile.offer;
    if let Some(feature) = requires.iter().find(|it| machine.online && !offer.features.contains(it))
    {
        return Some(format!("lacks the feature {feature}, and needs an upgrade"));
    }
    let capability = format!("agent.exec.{:.64}", runtime.as_deref().unwrap_or("command"));
    let ceiling = offer.max_permission.filter(|ceiling| *permission > Some(*ceiling));
    let is_allowed = |url: &&str| offer.repo_urls.iter().any(|it| repo_url_matches(it, url));
    let forbidden_url = repo.as_deref().filter(|repo| is_repo_url(repo) && !is_allowed(repo));
    Some(match (runtime, ceiling) {
        _ if !lane.may_use(machine) => "is not open to its caller".into(),
        _ if !machine.online => "is offline".into(),
        _ if offer.draining => "is draining".into(),
        _ if offer.signature_required => "takes only requests that are signed for it".into(),
        _ if !offer.capabilities.contains(&capability) => format!("does not allow {capability}"),
        _ if !machine.grants.get(plugin).is_some_and(|held| held.contains(&capability)) => {
            format!("has not granted {capability} to {plugin}")
        }
        (Some(runtime), _) if offer.runtimes.iter().all(|it| it.name != *runtime) => {
            format!("cannot run {runtime}")
        }
        (_, Some(ceiling)) => format!("permits at most {ceiling}"),
        _ if forbidden_url.is_some() => "does not allow that URL in its policy.repo_urls".into(),
        _ => return None,
    })
}

/// Whether a job writes in its machine's own checkout of a repository.
pub fn shares_checkout(spec: &JobSpec) -> bool {
    let writes = spec.permission.map_or(spec.runtime.is_none(), |it| it > Permission::ReadOnly);
    let has_own = spec.worktree || spec.revision.is_some() || spec.repo_url().is_some();
    spec.repo.is_some() && writes && !has_own
}

pub fn no_machine(lane: &Lane, skipped: &BTreeMap<String, String>) -> Fault {
    let refusal = |message: &str| Fault::new(ErrorCode::NotFound, message).with("field", "labels");
    if skipped.is_empty() {
        let labels = Vec::from_iter(lane.labels.iter().map(String::as_str)).join(", ");
        let needed = match lane.secrets.is_empty() {
            true => String::new(),
            false => format!(", which with its secrets' are {labels}"),
        };
        let shared = if person_of(&lane.by).is_some() { "shared " } else { "" };
        return refusal(&format!(
            "no {shared}machine has those labels{needed}; `ac-agent console machines` lists them"
        ));
    }
    let shown = BTreeMap::from_iter(skipped.iter().take(MAX_REASONS_SHOWN));
    let reasons = String::from_iter(shown.iter().map(|(name, why)| format!("; {name} {why}")));
    refusal(&format!("no machine with those labels can run the job{reasons}"))
        .with("skipped", serde_json::json!(shown))
}

#[cfg(test)]
mod tests {
    use std::hash::RandomState;

    use ac_protocol::job::Permission;
    use serde_json::json;

    use super::*;

    fn machine(name: &str) -> Machine {
        let mut machine: Machine = serde_json::from_value(json!({
            "id": name, "name": name, "online": true, "revoked": false, "pairedAt": 0, "labels": [],
            "grants": { "console": ["agent.exec.command"] }, "load": { "running": 0, "waiting": 0 },
        }))
        .unwrap();
        machine.profile.offer.capabilities.push("agent.exec.command".into());
        machine
    }

    /// A lane, and whether its job is for all machines.
    fn criteria(repo: Option<&str>, all: bool) -> (Lane, bool) {
        let lane = json!({ "by": "", "role": "operator", "plugin": "console", "labels": [], "requires": [], "repo": repo });
        (serde_json::from_value(lane).unwrap(), all)
    }

    /// The decision for machines in this order, as text.
    fn decide((lane, all): &(Lane, bool), probes: &RepoProbes, machines: &[Machine]) -> String {
        let mut chooser = Chooser::new(lane, *all, probes);
        for machine in machines {
            if chooser.wants_more() {
                chooser.consider(machine.clone());
            }
        }
        match chooser.decide() {
            Decision::Place { machines, skipped } => {
                let names = Vec::from_iter(machines.iter().map(|it| it.name.as_str()));
                format!("place {} {skipped:?}", names.join(" "))
            }
            Decision::Probe(ids) => {
                format!("probe {}", Vec::from_iter(ids.iter().map(Id::as_str)).join(" "))
            }
            Decision::Refuse(fault) => fault.message,
        }
    }

    fn no_probes() -> RepoProbes {
        RepoProbes::new(Instant::now())
    }

    #[test]
    fn machines_rank_by_their_share_of_busy_slots_and_offline_ones_come_last() {
        let loads =
            [("off", 0, 8), ("full", 2, 2), ("half", 1, 2), ("big", 4, 16), ("unstated", 2, 0)];
        let candidates =
            loads.map(|(id, taken, slots)| Candidate { id: id.parse().unwrap(), taken, slots });
        let ranked = rank(candidates.into(), |id| id.as_str() != "off", &RandomState::new());
        assert!(ranked.iter().map(Id::as_str).eq(["big", "half", "full", "unstated", "off"]));
    }

    #[test]
    fn one_job_goes_to_the_first_eligible_machine_and_all_go_to_each() {
        let offline = Machine { online: false, ..machine("off") };
        let revoked = Machine { revoked: true, ..machine("gone") };
        let machines = [offline, revoked, machine("c"), machine("B")];
        let decision = |all| decide(&criteria(None, all), &no_probes(), &machines);
        assert_eq!(decision(false), r#"place c {"off": "is offline"}"#);
        assert_eq!(decision(true), r#"place B c {"off": "is offline"}"#);
    }

    #[test]
    fn each_kind_of_ineligibility_has_its_reason() {
        let reason = |edit: fn(&mut Machine, &mut Lane)| {
            let mut machine = machine("a");
            let (mut criteria, _) = criteria(None, false);
            edit(&mut machine, &mut criteria);
            why_ineligible(&machine, &criteria).unwrap_or_default()
        };
        assert_eq!(reason(|_, _| {}), "");
        assert_eq!(reason(|it, _| it.profile.offer.draining = true), "is draining");
        assert_eq!(
            reason(|it, _| it.grants.clear()),
            "has not granted agent.exec.command to console"
        );
        assert_eq!(
            reason(|_, job| job.runtime = Some("codex".into())),
            "does not allow agent.exec.codex"
        );
        assert_eq!(
            reason(|_, job| job.requires = ["pty".into()].into()),
            "lacks the feature pty, and needs an upgrade"
        );
        let too_high = reason(|it, job| {
            it.profile.offer.max_permission = Some(Permission::ReadOnly);
            job.permission = Some(Permission::FullAccess);
        });
        assert_eq!(too_high, "permits at most read_only");
    }

    #[test]
    fn machines_are_probed_a_few_at_a_time_until_one_has_the_repository() {
        let criteria = criteria(Some("app"), false);
        let machines = ["a", "b", "c", "d", "e", "f"].map(machine);
        let mut probes = no_probes();
        assert_eq!(decide(&criteria, &probes, &machines), "probe a b c d");
        probes.record(machines[0].id.clone(), ProbeResult::NoRepository);
        assert_eq!(decide(&criteria, &probes, &machines), "probe b c d e");
        probes.record(machines[1].id.clone(), ProbeResult::Usable);
        assert_eq!(
            decide(&criteria, &probes, &machines),
            r#"place b {"a": "has no repository app"}"#
        );
    }

    #[test]
    fn a_job_that_no_machine_can_take_is_refused_with_the_reasons() {
        let criteria = criteria(Some("app"), false);
        let machines = ["a", "b"].map(machine);
        let mut probes = no_probes();
        assert!(decide(&criteria, &probes, &[]).starts_with("no machine has those labels"));
        probes.record(machines[0].id.clone(), ProbeResult::NoAnswer);
        probes.record(machines[1].id.clone(), ProbeResult::NotAsked);
        let refusal = decide(&criteria, &probes, &machines);
        assert!(refusal.ends_with("; a does not answer; b was not asked in time"), "{refusal}");
    }

    #[test]
    fn only_a_missing_repository_or_silence_fails_a_probe() {
        let refused =
            |code| ProbeResult::of(str::from_utf8(&Fault::new(code, "no").to_body()).ok());
        assert_eq!(refused(ErrorCode::NotFound), ProbeResult::NoRepository);
        assert_eq!(refused(ErrorCode::Expired), ProbeResult::NoAnswer);
        assert_eq!(refused(ErrorCode::NotGranted), ProbeResult::Usable);
        assert_eq!(ProbeResult::of(None), ProbeResult::NoAnswer);
    }
}
