//! One runtime as it is installed on this machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    process::Command,
};

use ac_config::{BUILT_IN_RUNTIMES, Config, ModelSettings, home};
use ac_os::{
    environment::Variables,
    programs::{Found, SearchPath},
};
use ac_protocol::{ErrorCode, Fault, coding::Budget};
use serde::{Deserialize, Serialize};

use crate::{
    budget,
    presets::{self, Preset, RuntimeDir},
    protocols::Protocol,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Runtime {
    pub name: String,
    /// Its program's whole path, and the arguments that come before an adapter's.
    pub command: Vec<String>,
}

/// The built-in runtimes and the owner's, installed or not.
pub fn names(config: &Config) -> BTreeSet<&str> {
    config.runtimes.keys().map(String::as_str).chain(BUILT_IN_RUNTIMES).collect()
}

impl Runtime {
    pub fn find(config: &Config, name: &str) -> Result<Self, Fault> {
        let own =
            config.runtimes.get(name).map(|it| it.command.clone()).filter(|it| !it.is_empty());
        let usual = || {
            Some(
                [&[name], presets::named(name).args?]
                    .concat()
                    .into_iter()
                    .map(Into::into)
                    .collect(),
            )
        };
        let absent = |cause| {
            Fault::new(ErrorCode::SpawnFailed, format!("this machine cannot run {name}: {cause}"))
        };
        let mut command: Vec<String> = own.or_else(usual).ok_or_else(|| {
            absent(format!("its owner must give `command` under [runtimes.{name}] in agent.toml"))
        })?;
        let program = &mut command[0];
        let path = config.env.get("PATH").map_or_else(SearchPath::current, SearchPath::of);
        // A shim is safe, since the only arguments from a caller are validated names.
        let Some(Found::Program(found) | Found::Shim(found)) = path.find(program) else {
            return Err(absent(format!("{program} is not on the agent's PATH")));
        };
        *program = found.to_string_lossy().into_owned();
        Ok(Self { name: name.into(), command })
    }

    /// Refuses a budget that this runtime could not be held to. A model that is not named here is
    /// checked when the runtime has said which it uses.
    pub fn check_budget(
        &self,
        budget: Budget,
        model: Option<&str>,
        prices: &BTreeMap<String, ModelSettings>,
    ) -> Result<(), Fault> {
        budget::check_runtime(self, budget)?;
        // The others have aliases or prices of their own.
        let model = model.filter(|_| self.preset().protocol == Protocol::Codex);
        model.map_or(Ok(()), |model| budget::check_model(budget, model, prices))
    }

    /// The command that opens one of its sessions in a terminal, if it has a terminal interface.
    ///
    /// A job may have written the settings in `directory`, so they count only if `is_trusted`.
    pub fn resume_command(
        &self,
        config: &Config,
        directory: &Path,
        session: &str,
        is_trusted: bool,
    ) -> Option<Command> {
        let preset = self.preset();
        let (program, launcher_args) = self.launcher()?.split_first()?;
        let program = ac_os::programs::as_typed(program, directory);
        let mut command = ac_os::environment::apply(program, &config.job_environment());
        command.args(launcher_args);
        match preset.protocol {
            _ if is_trusted => {}
            Protocol::Claude => drop(command.arg("--setting-sources=user")),
            Protocol::OpenCode => drop(command.env("OPENCODE_DISABLE_PROJECT_CONFIG", "1")),
            Protocol::Codex => {
                let path = serde_json::Value::from(directory.to_string_lossy());
                command.arg("-c").arg(format!("projects={{{path}={{trust_level='untrusted'}}}}"));
            }
            Protocol::Gemini => drop(command.env("GEMINI_CLI_TRUST_WORKSPACE", "false")),
            Protocol::Acp | Protocol::Hermes => {}
        }
        command.args(preset.resume).arg(session);
        Some(command)
    }

    /// Its command without the arguments that make it a server. An owner's command may begin with a
    /// launcher, such as `npx`.
    pub(super) fn launcher(&self) -> Option<&[String]> {
        let serving = self.preset().args?;
        let (launcher, args) =
            self.command.split_at(self.command.len().checked_sub(serving.len())?);
        (args == serving).then_some(launcher)
    }

    pub(super) fn preset(&self) -> &'static Preset {
        presets::named(&self.name)
    }
}

impl RuntimeDir {
    pub(super) fn path(&self, environment: &Variables) -> PathBuf {
        let chosen =
            environment.get(self.variable).map(PathBuf::from).filter(|it| it.is_absolute());
        chosen.unwrap_or_else(|| home().join(self.default)).join(self.below).components().collect()
    }
}
