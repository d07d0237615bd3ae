//! The units of systemd's two managers, and what a change to one would do to the others.

use std::collections::{BTreeMap, BTreeSet};

use ac_protocol::{ErrorCode, Fault};

use super::{Action, CHANGE_LIMITS, Service, UnitName, names};
use crate::host::{refused, runner::Runner};

const PROPERTIES: &str = "Id,Names,Description,LoadState,ActiveState,SubState,MainPID,UnitFileState,\
    SuccessAction";
/// The units that stop or restart when this one does.
const STOPPED_WITH: &str = "RequiredBy,RequisiteOf,BoundBy,ConsistsOf,PropagatesStopTo";
/// The units that start when this one does, or when it ends.
const STARTED_WITH: &str = "Requires,Wants,BindsTo,Upholds,Triggers,OnSuccess";
/// Far more than a boot starts.
const MAX_RELATED_UNITS: usize = 5000;

#[derive(Clone, Copy)]
struct Manager<'a> {
    runner: &'a Runner,
    scope: &'static str,
}

/// What `systemctl show` says of one unit.
struct Unit(BTreeMap<String, String>);

pub async fn act(runner: &Runner, name: &UnitName, action: Action) -> Result<Service, Fault> {
    let (manager, unit) = find(runner, name, action).await?;
    let verb = match action {
        Action::Status => return Ok(unit.service(manager)),
        Action::Start => "start",
        Action::Stop => "stop",
        Action::Restart => "restart",
        Action::Reload => "reload",
    };
    manager.check(&unit, action).await?;
    let arguments = [&manager.flag(), "--no-ask-password", verb, "--", unit.get("Id")];
    runner.run("systemctl", &arguments, CHANGE_LIMITS).await?.succeeded()?;
    Ok(manager.lookup(name).await?.unwrap_or(unit).service(manager))
}

/// Finds a unit, trying the user's manager first. Anybody may query the system's manager, but only
/// root may change its units.
async fn find<'a>(
    runner: &'a Runner,
    name: &str,
    action: Action,
) -> Result<(Manager<'a>, Unit), Fault> {
    let [user, system] = ["user", "system"].map(|scope| Manager { runner, scope });
    let unknown = |by| Fault::new(ErrorCode::NotFound, format!("{by} has no unit {name}"));
    let of_user = user.lookup(name).await;
    if let Ok(Some(unit)) = of_user {
        return Ok((user, unit));
    }
    if action != Action::Status && !ac_os::host::is_root() {
        return Err(of_user
            .err()
            .unwrap_or_else(|| unknown("the agent is not root, and its user")));
    }
    match system.lookup(name).await {
        Ok(Some(unit)) => Ok((system, unit)),
        Err(fault) if of_user.is_err() => Err(fault),
        _ => Err(unknown("systemd")),
    }
}

impl Manager<'_> {
    async fn check(self, unit: &Unit, action: Action) -> Result<(), Fault> {
        unit.words("Names").try_for_each(names::check_unprotected)?;
        let refusal = |what: &str, other: &Unit| {
            let id = unit.get("Id");
            let other = other.get("Id");
            Err(refused(format!("{id} is protected: that would {what} {other}")))
        };
        if action != Action::Start {
            let links = if action == Action::Reload { "PropagatesReloadTo" } else { STOPPED_WITH };
            if let Some(protected) =
                self.related(unit, links).await?.iter().find(|it| it.is_protected())
            {
                return refusal("disturb", protected);
            }
        }
        if matches!(action, Action::Start | Action::Restart) {
            let started = self.related(unit, STARTED_WITH).await?;
            if let Some(halting) = started.iter().find(|it| it.is_halting()) {
                return refusal("halt the machine, through", halting);
            }
            // Every service conflicts with shutting down, which is no loss.
            let conflicting = started.iter().flat_map(|it| it.words("Conflicts,ConflictedBy"));
            let conflicting: BTreeSet<_> =
                conflicting.filter(|name| !names::is_halting(name)).collect();
            let conflicting = self.show(conflicting, "").await?;
            let is_lost = |it: &&Unit| it.is_protected() && it.get("ActiveState") == "active";
            if let Some(protected) = conflicting.iter().find(is_lost) {
                return refusal("stop", protected);
            }
        }
        Ok(())
    }

    /// Returns the unit, and every unit that these properties lead to from it.
    async fn related(self, unit: &Unit, links: &str) -> Result<Vec<Unit>, Fault> {
        let mut next = BTreeSet::from([unit.get("Id").to_owned()]);
        let mut seen = next.clone();
        let mut all = Vec::new();
        let wanted = format!("{links},Conflicts,ConflictedBy");
        while !next.is_empty() {
            if seen.len() > MAX_RELATED_UNITS {
                return Err(refused(format!("over {MAX_RELATED_UNITS} units would be affected")));
            }
            let units = self.show(next.iter().map(String::as_str).collect(), &wanted).await?;
            let linked = units.iter().flat_map(|unit| unit.words(links)).map(String::from);
            next = linked.filter(|name| seen.insert(name.clone())).collect();
            all.extend(units);
        }
        Ok(all)
    }

    async fn lookup(self, name: &str) -> Result<Option<Unit>, Fault> {
        // A bare number would be taken for a job's.
        let is_number = name.bytes().all(|byte| byte.is_ascii_digit());
        let name = if is_number { format!("{name}.service") } else { name.into() };
        let unit = self.show([name.as_str()].into(), "").await?.pop();
        // One whose file was removed can still be running.
        Ok(unit
            .filter(|it| it.get("LoadState") != "not-found" || it.get("ActiveState") != "inactive"))
    }

    async fn show(self, units: BTreeSet<&str>, more: &str) -> Result<Vec<Unit>, Fault> {
        if units.is_empty() {
            return Ok(Vec::new());
        }
        let flag = self.flag();
        let properties = format!("--property={PROPERTIES},{more}");
        let mut arguments = vec![&flag, "show", properties.trim_end_matches(','), "--"];
        arguments.extend(units);
        let shown = self.runner.query("systemctl", &arguments).await?;
        Ok(shown.split_terminator("\n\n").map(Unit::parse).collect())
    }

    fn flag(self) -> String {
        format!("--{}", self.scope)
    }
}

impl Unit {
    fn parse(text: &str) -> Self {
        let properties = text.lines().filter_map(|line| line.split_once('='));
        // A name with an escape in it is shown in quotes, and escaped once more.
        let plain = |value: &str| value.replace('"', "").replace(r"\\", r"\");
        Self(properties.map(|(name, value)| (name.into(), plain(value))).collect())
    }

    fn get(&self, property: &str) -> &str {
        self.0.get(property).map_or("", String::as_str)
    }

    /// The names in each of a list of properties.
    fn words<'a>(&'a self, properties: &'a str) -> impl Iterator<Item = &'a str> {
        properties.split(',').flat_map(|property| self.get(property).split_whitespace())
    }

    /// Whether the unit is protected. The agent's own unit is found by its pid, since it can have
    /// any name.
    fn is_protected(&self) -> bool {
        self.words("Names").any(names::is_protected) || self.pid() == Some(std::process::id())
    }

    fn is_halting(&self) -> bool {
        self.words("Names").any(names::is_halting)
            || !matches!(self.get("SuccessAction"), "" | "none")
    }

    fn pid(&self) -> Option<u32> {
        self.get("MainPID").parse().ok().filter(|&pid| pid != 0)
    }

    fn service(&self, manager: Manager) -> Service {
        let given = |property| Some(self.get(property).to_owned()).filter(|it| !it.is_empty());
        Service {
            unit: self.get("Id").into(),
            scope: manager.scope,
            state: self.get("ActiveState").into(),
            detail: given("SubState"),
            description: given("Description"),
            pid: self.pid(),
            startup: given("UnitFileState"),
        }
    }
}
