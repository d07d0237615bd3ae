//! What a service needs from the system: notifying its service manager, preventing sleep, and a
//! pointer that can be switched atomically from one release to the next.

use std::{fs, io, path::Path, time::Duration};

/// Tells systemd, if it started this process, that the daemon is ready.
pub fn announce_ready() {
    #[cfg(target_os = "linux")]
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
}

/// The longest allowed gap between calls of [`announce_alive`], if the service manager has a
/// watchdog.
pub fn watchdog() -> Option<Duration> {
    cfg_select! {
        target_os = "linux" => sd_notify::watchdog_enabled(),
        _ => None,
    }
}

/// Resets the service manager's watchdog.
pub fn announce_alive() {
    #[cfg(target_os = "linux")]
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Watchdog]);
}

/// The user's uid, or 0 on Windows.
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

/// Prevents idle sleep until the future is dropped or this process ends. It returns only on
/// failure.
#[cfg(unix)]
pub async fn stay_awake() -> io::Error {
    use std::process::{Command, Stdio};
    let argv: &[_] = if cfg!(target_os = "macos") {
        &["/usr/bin/caffeinate", "-i"]
    } else {
        &["systemd-inhibit", "--what=idle", "--who=ac-agent", "--why=A job is running"]
    };
    let mut command = Command::new(argv[0]);
    // `cat` ends when its pipe closes, however this process ends.
    command.args(&argv[1..]).arg("cat");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let hold = async {
        let mut child = tokio::process::Command::from(command).spawn()?;
        let _stdin = child.stdin.take();
        child.wait().await
    };
    let ending = hold.await.map_or_else(|error| error.to_string(), |status| status.to_string());
    io::Error::other(format!("{}: {ending}", argv[0]))
}

/// Prevents idle sleep until the future is dropped, which must be on this thread. It returns only
/// on failure.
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

/// Atomically points `pointer` at `name` in the same folder. It is a symbolic link on Unix, and on
/// Windows a file that holds the name.
pub fn write_pointer(pointer: &Path, name: &str) -> io::Result<()> {
    cfg_select! {
        unix => {
            let temporary = pointer.with_extension("new");
            let _ = fs::remove_file(&temporary);
            std::os::unix::fs::symlink(name, &temporary)?;
            fs::rename(temporary, pointer)?;
            super::files::sync_dir(pointer.parent().ok_or(io::ErrorKind::InvalidInput)?)
        }
        _ => super::files::replace(pointer, name.as_bytes()),
    }
}

/// Reads the name that [`write_pointer`] stored.
pub fn read_pointer(pointer: &Path) -> Option<String> {
    cfg_select! {
        unix => fs::read_link(pointer).ok()?.into_os_string().into_string().ok(),
        _ => fs::read_to_string(pointer).ok(),
    }
}

/// Creates an executable file.
pub fn create_program(path: &Path) -> io::Result<fs::File> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o755);
    options.write(true).create_new(true).open(path)
}
