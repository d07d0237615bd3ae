"""OpenSSH: sshd is the worker, and a ControlMaster connection is the controller."""

import os
import shlex
import tempfile
from pathlib import Path

from harness import Arg, Daemon, Env, call, is_listening, output, shadow_etc

PACKAGES = ("openssh-server", "openssh-client", "libwrap0")
PORT = 2222


def install(home: Path) -> None:
    """Unpacks Debian's packages rather than installing them, so that no system sshd appears."""
    if (home / "root").exists():
        return
    home.parent.mkdir(parents=True, exist_ok=True)
    # Staged, so that an interrupted download is not taken for an installation.
    with tempfile.TemporaryDirectory(dir=home.parent) as staging:
        staged = Path(staging) / home.name
        (staged / "debs").mkdir(parents=True)
        call("apt-get", "update", "-qq")
        call("apt-get", "download", "-qq", *PACKAGES, cwd=staged / "debs")
        for deb in (staged / "debs").glob("*.deb"):
            call("dpkg", "-x", deb, staged / "root")
        staged.rename(home)


def version(home: Path) -> str:
    return output("dpkg-deb", "-f", next(home.glob("debs/openssh-server_*")), "Version")


class OpenSsh:
    """A running sshd with one multiplexed connection to it."""

    def __init__(self, home: Path, folder: Path) -> None:
        root = home / "root"
        _configure(root, folder)
        self.env: Env = dict(os.environ)
        self._ssh: list[Arg] = [root / "usr/bin/ssh", "-F", folder / "ssh_config"]

        sshd: list[Arg] = [root / "usr/sbin/sshd", "-De", "-f", folder / "sshd_config"]
        libraries = {"LD_LIBRARY_PATH": str(next(root.glob("usr/lib/*-linux-gnu*")))}
        self._sshd = Daemon(folder / "sshd.log", *sshd, env=libraries)
        self._sshd.wait_for("sshd", lambda: is_listening(PORT))
        self.pid = self._sshd.pid

        self._master = Daemon(folder / "ssh.log", *self._ssh, "-MN", "worker")
        self._master.wait_for("ssh to connect", (folder / "mux").exists)

    def client(self, *argv: str) -> list[Arg]:
        return [*self._ssh, "worker", shlex.join(argv)]

    def with_options(self, *options: str) -> list[Arg]:
        return [*self._ssh, *options]

    def scp(self, source: Arg, target: Arg) -> list[Arg]:
        ssh, *settings = self._ssh
        return [Path(ssh).with_name("scp"), "-qS", ssh, *settings, source, target]

    def stop(self) -> None:
        """Fails if the master has died, since ssh then quietly dials anew for each command."""
        self._master.stop()
        self._sshd.stop()


def _configure(root: Path, folder: Path) -> None:
    folder.mkdir()
    folder.chmod(0o755)
    shadow_etc(
        "passwd",
        "root:*:0:0::/nonexistent:/bin/sh\n"
        "sshd:*:990:65534::/run/sshd:/usr/sbin/nologin\n"
        "nobody:*:65534:65534::/nonexistent:/usr/sbin/nologin\n"
        f"bench:*:1990:65534::{folder}:/bin/sh\n",
    )
    Path("/run/sshd").mkdir()
    for key in ("host", "user"):
        call(root / "usr/bin/ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key)
    (folder / "known_hosts").write_text("worker " + (folder / "host.pub").read_text())
    (folder / "sshd_config").write_text(f"""\
ListenAddress 127.0.0.1:{PORT}
HostKey "{folder}/host"
AuthorizedKeysFile "{folder}/user.pub"
AllowUsers bench
AuthenticationMethods publickey
StrictModes no
MaxSessions 100
UsePAM no
PidFile none
Subsystem sftp internal-sftp
""")
    (folder / "ssh_config").write_text(f"""\
HostName 127.0.0.1
Port {PORT}
User bench
HostKeyAlias worker
IdentityFile "{folder}/user"
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile "{folder}/known_hosts"
ControlPath "{folder}/mux"
BatchMode yes
""")
