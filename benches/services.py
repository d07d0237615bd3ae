"""What replicas of the console need: PostgreSQL, an S3 server and nginx, all on loopback."""

import os
from pathlib import Path

from harness import Arg, Daemon, is_listening, output

DATABASE_PORT, S3_PORT = 5432, 9000
USER, PASSWORD, BUCKET = "console", "made-up-password", "console"
# Each connection through nginx takes two of one worker's descriptors.
NGINX_WORKERS, NGINX_CONNECTIONS = 4, 12_000


def missing(tools: Path) -> Path | None:
    programs = (tools / "postgresql/bin/postgres", tools / "minio/bin/minio")
    return next((it for it in programs if not it.exists()), None)


class Services:
    """PostgreSQL has its default settings, so it syncs each commit."""

    def __init__(self, tools: Path, folder: Path) -> None:
        self._programs, self._credentials = tools / "postgresql/bin", folder / "credentials"
        (folder / "objects" / BUCKET).mkdir(parents=True)
        self._credentials.write_text(
            f"AWS_ACCESS_KEY_ID={USER}\nAWS_SECRET_ACCESS_KEY={PASSWORD}\n"
            f"AWS_ENDPOINT_URL=http://127.0.0.1:{S3_PORT}\n"
        )
        data = ("-D", folder / "database")
        output(*self._unprivileged("initdb"), *data, "-U", USER, "-E", "UTF8", "-A", "trust")
        self.database = Daemon(
            folder / "postgres.log", *self._unprivileged("postgres"), *data, "-k", ""
        )
        minio = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD}
        self._s3 = Daemon(
            folder / "minio.log",
            *(tools / "minio/bin/minio", "server", folder / "objects"),
            *("--address", f"127.0.0.1:{S3_PORT}"),
            env={**os.environ, **minio, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"},
        )
        for daemon, word in ((self.database, "ready to accept"), (self._s3, "API:")):
            daemon.wait_for_log(word)

    def new_storage(self, name: str) -> tuple[str, ...]:
        """Makes an empty database, and gives the flags for a console in it."""
        self.sql("postgres", f"CREATE DATABASE {name}")
        return (
            *("--database", self._url(name), "--object-store", f"s3://{BUCKET}/{name}"),
            *("--credentials-file", str(self._credentials)),
        )

    def sql(self, database: str, statement: str) -> str:
        psql = self._programs / "psql"
        return output(psql, "-XAtq", "-v", "ON_ERROR_STOP=1", self._url(database), stdin=statement)

    def stop(self) -> None:
        self.database.stop()
        self._s3.stop()

    def _url(self, database: str) -> str:
        return f"postgres://{USER}@127.0.0.1:{DATABASE_PORT}/{database}"

    def _unprivileged(self, program: str) -> list[Arg]:
        """PostgreSQL refuses to run as root, so it sees root as `nobody`."""
        return ["unshare", "--map-user=nobody", self._programs / program]


def start_nginx(folder: Path, address: str, keys: Path, upstreams: list[str]) -> Daemon:
    """As docs/replicas.md sets it up. `keys` is a console's folder, with its certificate."""
    manual = (Path(__file__).parent.parent / "docs/replicas.md").read_text()
    settings = manual.partition("```nginx")[2].partition("```")[0]
    changes = {
        **{f"10.0.0.{number}:8790": it for number, it in enumerate(upstreams, 1)},
        "443 ssl": f"{address} ssl reuseport backlog=4096",
        "/etc/ssl/console.pem": str(keys / "cert.pem"),
        "/etc/ssl/console.key": str(keys / "key.pem"),
    }
    for old, new in changes.items():
        settings = settings.replace(old, new)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config = folder / "nginx.conf"
    config.write_text(
        f"daemon off; pid pid; user root; worker_processes {NGINX_WORKERS};"
        f"worker_rlimit_nofile {NGINX_CONNECTIONS};"
        f"events {{ worker_connections {NGINX_CONNECTIONS}; }}"
        f"http {{ access_log off; {''.join(f'{it}_temp_path {it};' for it in kinds)} {settings} }}"
    )
    nginx = Daemon(folder / "nginx.log", "nginx", "-e", "stderr", "-c", config, "-p", folder)
    nginx.wait_for("nginx to listen", lambda: is_listening(int(address.rpartition(":")[2])))
    return nginx
