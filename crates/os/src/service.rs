//! What a process that stays needs from the system: its service manager's ear, a machine that is
//! awake, and a name that can be switched from one release to the next.

use std::{fs, io, path::Path, time::Duration};

/// Tells systemd, if it started this process, that the agent answers.
pub fn announce_ready() {
    #[cfg(target_os = "linux")]
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
}

/// How long the service manager lets pass between two calls of [`announce_alive`], if it asks.
pub fn watchdog() -> Option<Duration> {
    cfg_select! {
        target_os = "linux" => sd_notify::watchdog_enabled(),
        _ => None,
    }
}

pub fn announce_alive() {
    #[cfg(target_os = "linux")]
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Watchdog]);
}

/// The user's number, where there is one.
pub fn user_id() -> u32 {
    cfg_select! {
        unix => rustix::process::getuid().as_raw(),
        _ => 0,
    }
}

/// What the system calls this user, whatever the environment says: the login name, or on Windows the SID.
pub fn account() -> io::Result<String> {
    super::sys::host::account()
}

/// Holds idle sleep off until it is dropped or this process ends. It returns only if it cannot.
#[cfg(unix)]
pub async fn stay_awake() -> io::Error {
    use std::process::{Command, Stdio};
    let words: &[_] = if cfg!(target_os = "macos") {
        &["/usr/bin/caffeinate", "-i"]
    } else {
        &["systemd-inhibit", "--what=idle", "--who=ac-agent", "--why=A job is running"]
    };
    let mut command = Command::new(words[0]);
    // `cat` ends when its pipe closes, however this process ends.
    command.args(&words[1..]).arg("cat");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let hold = async {
        let mut child = tokio::process::Command::from(command).spawn()?;
        let _lifeline = child.stdin.take();
        child.wait().await
    };
    let ending = hold.await.map_or_else(|error| error.to_string(), |status| status.to_string());
    io::Error::other(format!("{}: {ending}", words[0]))
}

/// Holds idle sleep off until it is dropped, on this same thread. It returns only if it cannot.
#[cfg(windows)]
#[expect(unsafe_code, reason = "std has no power management")]
pub async fn stay_awake() -> io::Error {
    use windows_sys::Win32::System::Power::{
        ES_CONTINUOUS, ES_SYSTEM_REQUIRED, SetThreadExecutionState,
    };
    struct Awake;
    impl Drop for Awake {
        fn drop(&mut self) {
            // SAFETY: it takes only flags.
            unsafe { SetThreadExecutionState(ES_CONTINUOUS) };
        }
    }
    // SAFETY: it takes only flags.
    if unsafe { SetThreadExecutionState(ES_CONTINUOUS | ES_SYSTEM_REQUIRED) } == 0 {
        return io::Error::last_os_error();
    }
    let _awake = Awake;
    std::future::pending().await
}

/// Makes `pointer` stand for its sibling `name`, in one step. It is a link where a user may make
/// one, and on Windows a file that holds the name.
pub fn point(pointer: &Path, name: &str) -> io::Result<()> {
    cfg_select! {
        unix => {
            let draft = pointer.with_extension("new");
            let _ = fs::remove_file(&draft);
            std::os::unix::fs::symlink(name, &draft)?;
            fs::rename(draft, pointer)?;
            super::files::sync_dir(pointer.parent().ok_or(io::ErrorKind::InvalidInput)?)
        }
        _ => super::files::replace(pointer, name.as_bytes()),
    }
}

/// The name that [`point`] gave.
pub fn pointee(pointer: &Path) -> Option<String> {
    cfg_select! {
        unix => fs::read_link(pointer).ok()?.into_os_string().into_string().ok(),
        _ => fs::read_to_string(pointer).ok(),
    }
}

/// Creates a file that can be run.
pub fn create_program(path: &Path) -> io::Result<fs::File> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o755);
    options.write(true).create_new(true).open(path)
}
