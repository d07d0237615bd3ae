//! Running the calling test again in another setting.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use crate::support::{Ran, assert_has, binary};

/// A folder with small copies of the program and of these tests.
static STRIPPED: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stripped");
    fs::create_dir_all(&folder).unwrap();
    for (from, name) in [(binary(), "ac-agent"), (env::current_exe().unwrap(), "tests")] {
        let stripped = Command::new("strip").arg(from).arg("-o").arg(folder.join(name)).status();
        assert!(stripped.unwrap().success());
    }
    folder
});

/// Does `test` in a copy of this program that `wrapper` runs.
pub fn under(wrapper: &[&str], test: impl FnOnce()) {
    if env::var_os("AC_TEST_BINARY").is_some() {
        return test();
    }
    // Another user cannot enter the checkout.
    let dir = tempfile::tempdir().unwrap();
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let [binary, tests] = ["ac-agent", "tests"].map(|name| {
        fs::copy(STRIPPED.join(name), dir.path().join(name)).unwrap();
        dir.path().join(name)
    });
    let mut command = Command::new(wrapper[0]);
    command
        .args(&wrapper[1..])
        .arg("env")
        .arg(format!("AC_TEST_BINARY={}", binary.display()))
        .arg(tests);
    command.args(["--exact", std::thread::current().name().unwrap()]).current_dir(dir.path());
    let ran = Ran(command.output().unwrap());
    assert_has(ran.out() + &ran.err(), "1 passed; 0 failed");
}

/// Does `test` where loopback is the only network.
pub fn offline(test: impl FnOnce()) {
    under(&["unshare", "--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"], test);
}

/// Does `test` under Debian's own kernel, emulated, as an ordinary user who may create cgroups.
///
/// The guest has overlayfs, loopback as its only network, and `/tmp` on ext4. It is slow, and each
/// call starts one, so put several cases in one test.
pub fn on_debian_kernel(test: impl FnOnce()) {
    let root = env!("CARGO_MANIFEST_DIR");
    let script = format!("{root}/tests/external/tools/with-debian-kernel.sh");
    let cache = format!("{root}/target/tools/debian-kernel");
    // Passed as text, since the guest does not see a checkout that is in /tmp.
    let as_user = include_str!("tools/in-delegated-cgroup.sh");
    under(&["bash", &script, &cache, "bash", "-c", as_user, "bash"], test);
}

pub fn as_ordinary_user(test: impl FnOnce()) {
    let wrapper = [
        "setpriv",
        "--reuid=61234",
        "--regid=61234",
        "--clear-groups",
        "env",
        "-i",
        "PATH=/usr/bin:/bin",
    ];
    under(&wrapper, test);
}
