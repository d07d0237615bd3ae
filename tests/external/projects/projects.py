"""The table of projects: where each comes from, what it needs, and how its suite is run."""

from collections.abc import Callable
from dataclasses import dataclass

import counts
from sources import Crate, DebianSource, NpmPackage, Sdist, Source
from tools import Chromium, Crates, Debian, Go, Jars, NodeModules, NpmGlobal, Pip, Rust, Tool


@dataclass(frozen=True)
class Project:
    name: str
    covers: str
    source: Source
    tools: tuple[Tool, ...]
    command: str
    """Builds the project and runs its suite. `sh` runs it in the checkout."""
    parse: Callable[[str], counts.Counts]
    ci: bool = False


PYTEST = Pip("pytest==8.3.5 iniconfig==2.1.0 packaging==25.0 pluggy==1.6.0")

PROJECTS = (
    Project(
        name="ptyprocess",
        covers="Python, terminals",
        source=Sdist("ptyprocess", "0.7.0"),
        tools=(PYTEST,),
        command="python3 -m pytest tests",
        parse=counts.pytest,
        ci=True,
    ),
    Project(
        name="posix_ipc",
        covers="Python, POSIX shared memory",
        source=Sdist("posix_ipc", "1.1.1"),
        tools=(Debian("gcc python3-dev"), Pip("setuptools==75.8.0"), PYTEST),
        # A test needs the real standard input, which pytest replaces when it captures.
        command="python3 setup.py build_ext --inplace && python3 -m pytest --capture=no tests",
        parse=counts.pytest,
        ci=True,
    ),
    Project(
        name="joblib",
        covers="Python, multiprocessing",
        source=Sdist("joblib", "1.4.2"),
        tools=(PYTEST, Pip("numpy==1.26.4")),
        # The tests left out try to provoke races, and take most of the time.
        command=(
            "python3 -m pytest --color=no joblib/test/test_memmapping.py -k"
            " 'not (windows or resource_tracker or many_parallel or thread_safety or child_raises)'"
        ),
        parse=counts.pytest,
    ),
    Project(
        name="testing.postgresql",
        covers="Python, PostgreSQL",
        source=Sdist("testing.postgresql", "1.3.0"),
        tools=(
            Debian("postgresql-15"),
            PYTEST,
            Pip(
                "testing.common.database==1.1.0 pg8000==1.12.5 six==1.17.0"
                " psycopg2-binary==2.9.10 SQLAlchemy==1.3.24"
            ),
            # It shares the package `testing` with a dependency, so both must be in one folder.
            Pip("testing.postgresql==1.3.0"),
        ),
        # The tests of its skipIf decorators need an older Python, and start no server.
        command="python3 -m pytest tests -k 'not skipIf'",
        parse=counts.pytest,
    ),
    Project(
        name="qs",
        covers="Node",
        source=NpmPackage("qs", "6.13.0"),
        tools=(
            NodeModules(
                "side-channel@1.0.6 tape@5.8.1 es-value-fixtures@1.4.2 for-each@0.3.3"
                " has-override-mistake@1.0.1 has-property-descriptors@1.0.2 has-symbols@1.0.3"
                " iconv-lite@0.5.2 mock-property@1.0.3 object-inspect@1.13.2 safer-buffer@2.1.2"
            ),
        ),
        command="npx --no tape 'test/**/*.js'",
        parse=counts.tap,
        ci=True,
    ),
    Project(
        name="backbone",
        covers="Node, Chromium",
        source=DebianSource("backbone", "1.4.1~dfsg+~1.4.15"),
        tools=(
            Debian("libjs-jquery libjs-json libjs-underscore"),
            Chromium(),
            NpmGlobal("karma@6.4.4 karma-chrome-launcher@3.2.0 karma-qunit@4.1.2 qunit@2.17.2"),
        ),
        command="karma start --browsers ChromiumHeadless --reporters dots --no-colors",
        parse=counts.karma,
    ),
    Project(
        name="tempfile",
        covers="Rust",
        source=Crate("tempfile", "3.23.0"),
        tools=(Debian("gcc"), Rust(), Crates()),
        command="cargo test --locked --offline --no-fail-fast",
        parse=counts.cargo,
    ),
    Project(
        name="websocket",
        covers="Go, loopback servers",
        source=DebianSource("golang-github-gorilla-websocket", "1.5.0"),
        tools=(Go("1.26.3"),),
        command="go test -v -count=1 .",
        parse=counts.go,
    ),
    Project(
        name="junit4",
        covers="Java",
        source=DebianSource("junit4", "4.13.2"),
        tools=(Debian("openjdk-17-jdk-headless"), Jars("libhamcrest-java")),
        command=(
            "hamcrest=~/.m2/repository/org/hamcrest/hamcrest/2.2/hamcrest-2.2.jar"
            " && export CLASSPATH=$hamcrest:classes:src/test/resources"
            " && javac --release 8 -encoding ISO-8859-1 -d classes $(find src -name '*.java')"
            " && java org.junit.runner.JUnitCore org.junit.tests.AllTests"
        ),
        parse=counts.junit,
    ),
    Project(
        name="cjson",
        covers="C",
        source=DebianSource("cjson", "1.7.15"),
        tools=(Debian("gcc make"), Pip("cmake==3.31.6")),
        command=(
            "cmake -B build -DENABLE_CJSON_UTILS=On -DENABLE_CUSTOM_COMPILER_FLAGS=Off"
            " && cmake --build build && ctest --test-dir build --verbose"
        ),
        parse=counts.unity,
    ),
)
