//! `ac-agent sandbox`: running a command here as a job would run, to try a policy.

use std::{
    env,
    ffi::OsString,
    io::Write,
    process::{Command, ExitCode, ExitStatus, Stdio},
};

use ac_config::{ConfigFile, Folders};
use ac_os::{limits::Cgroup, tree::JobTag};
use ac_protocol::{job::Permission, resources::ResourceLimits};
use ac_sandbox::{Request, real};
use ac_terminal::note;
use anyhow::{Context, Result, bail};
use clap::Args;
use tokio::io::AsyncReadExt;

/// How much of the end of stderr is searched for what the sandbox has denied.
const TAIL_BYTES: usize = 32 << 10;
/// As in a shell.
const NOT_FOUND: u8 = 127;
const SIGNAL_BASE: i32 = 128;

#[derive(Args)]
#[command(after_help = "\
The workspace is the checkout that you are in, or else the current folder. The exit code is the
command's own.")]
pub struct Sandbox {
    /// read_only or workspace_write
    #[arg(long, default_value = "workspace_write")]
    permission: Permission,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Sandbox {
    pub async fn run(self, folders: &Folders) -> Result<ExitCode> {
        if self.permission == Permission::FullAccess {
            bail!("a full_access job has no sandbox, so run the command as it is");
        }
        let config = ConfigFile::open(folders.config_file())?.current();
        let directory = real(&env::current_dir().context("cannot find the current folder")?);
        let home = real(&ac_config::home());
        let below_home = directory.ancestors().take_while(|folder| !home.starts_with(folder));
        let workspace = { below_home }.find(|it| ac_git::is_checkout(it)).unwrap_or(&directory);
        let permission = self.permission.min(config.policy.max_permission());
        if permission < self.permission {
            note!("this machine's policy lowers every job to {permission}");
        }
        let request = Request { permission, workspace: Some(workspace), hidden: &[] };
        let sandbox = ac_sandbox::Sandbox::new(&config, folders, &request)?;

        let (program, args) = self.command.split_first().context("name a program")?;
        let mut command =
            ac_os::environment::apply(Command::new(program), &config.job_environment());
        command.args(args).current_dir(&directory);
        ac_os::process::isolate_children();
        let (helper, session) = sandbox.start(&command).context("cannot set the sandbox up")?;
        let ran = run_limited(helper, config.policy.ceilings()).await;
        let tail =
            ran.as_ref().map_or(String::new(), |(_, tail)| String::from_utf8_lossy(tail).into());
        let summary = ac_os::blocking(move || session.finish(&tail)).await;

        summary.notices.iter().for_each(|it| note!("{}", it.replace(char::is_control, " ")));
        if !summary.auto_run_files.is_empty() {
            let files = summary.auto_run_files.join(", ").replace(char::is_control, " ");
            note!("it changed files that tools run by themselves: {files}");
        }
        if let Some(error) = summary.start_error {
            note!("cannot start {program:?}: {error}");
            return Ok(NOT_FOUND.into());
        } else if let Some(error) = summary.git_error {
            bail!(error);
        }
        let (status, _) = ran?;
        let by_signal = ac_os::process::fatal_signal(status).map(|it| SIGNAL_BASE + it.number);
        Ok((status.code().or(by_signal).unwrap_or(1) as u8).into())
    }
}

/// Runs the helper within the policy's limits. Returns how it ended, and the end of its stderr.
async fn run_limited(mut helper: Command, limits: ResourceLimits) -> Result<(ExitStatus, Vec<u8>)> {
    let tag = JobTag::random();
    let cgroup = (!limits.is_empty()).then(|| Cgroup::create(tag, limits)).transpose();
    let cgroup = cgroup.map_err(|cause| cause.refusal(ResourceLimits::default()))?;
    if let Some(cgroup) = &cgroup {
        ac_os::limits::join_on_exec(&mut helper, cgroup.path())?;
    }
    ac_os::process::in_new_session(&mut helper);
    ac_os::process::stop_with_parent(&mut helper);
    helper.stderr(Stdio::piped());
    let mut child = tokio::process::Command::from(helper).spawn()?;
    let mut stderr = child.stderr.take().context("the command has no stderr")?;
    let copy = async {
        let (mut tail, mut chunk) = (Vec::new(), vec![0; TAIL_BYTES]);
        while let Ok(len @ 1..) = stderr.read(&mut chunk).await {
            let _ = std::io::stderr().write_all(&chunk[..len]);
            tail.drain(..(tail.len() + len).saturating_sub(TAIL_BYTES));
            tail.extend_from_slice(&chunk[..len]);
        }
        tail
    };
    let (status, tail) = tokio::join!(ac_os::process::wait_passing_signals(&mut child), copy);
    if let Some(cgroup) = cgroup {
        if cgroup.events().oom_kills > 0 {
            note!("it ran out of memory");
        }
        Cgroup::remove(tag)?;
    }
    Ok((status?, tail))
}
