"""Reads the numbers of passed, failed and skipped tests from each test runner's output."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Counts:
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __str__(self) -> str:
        return f"{self.passed} / {self.failed} / {self.skipped}"


def pytest(output: str) -> Counts:
    summary = _last(r"^=+ (.* in [\d.]+s.*) =+$", output)
    return Counts(
        passed=_sum(r"(\d+) x?passed", summary),
        failed=_sum(r"(\d+) (?:failed|error)", summary),
        skipped=_sum(r"(\d+) (?:skipped|xfailed)", summary),
    )


def tap(output: str) -> Counts:
    skipped = _count(r"^ok \d+ .*# SKIP", output)
    return Counts(
        passed=_count(r"^ok \d+", output) - skipped,
        failed=_count(r"^not ok \d+", output),
        skipped=skipped,
    )


def karma(output: str) -> Counts:
    summary = _last(r"(Executed \d+ of \d+.*)", output)
    failed = _sum(r"(\d+) FAILED", summary)
    return Counts(
        passed=_sum(r"Executed (\d+)", summary) - failed,
        failed=failed,
        skipped=_sum(r"skipped (\d+)", summary),
    )


def cargo(output: str) -> Counts:
    return Counts(
        passed=_sum(r"^test result: .* (\d+) passed", output),
        failed=_sum(r"^test result: .* (\d+) failed", output),
        skipped=_sum(r"^test result: .* (\d+) ignored", output),
    )


def go(output: str) -> Counts:
    return Counts(
        passed=_count(r"^ *--- PASS: ", output),
        failed=_count(r"^ *--- FAIL: ", output),
        skipped=_count(r"^ *--- SKIP: ", output),
    )


def junit(output: str) -> Counts:
    summary = _last(r"^(OK \(\d+ tests?\)|Tests run: .*)$", output)
    failed = _sum(r"Failures: (\d+)", summary)
    # The summary leaves out ignored tests. The progress lines show each as an I.
    progress = "".join(re.findall(r"^[.EI]+$", output, re.MULTILINE))
    return Counts(
        passed=_sum(r"(?:OK \(|Tests run: )(\d+)", summary) - failed,
        failed=failed,
        skipped=progress.count("I"),
    )


def unity(output: str) -> Counts:
    failed = _sum(r"\d+ Tests (\d+) Failures", output)
    skipped = _sum(r"\d+ Failures (\d+) Ignored", output)
    return Counts(
        passed=_sum(r"(\d+) Tests \d+ Failures", output) - failed - skipped,
        failed=failed,
        skipped=skipped,
    )


def _count(pattern: str, text: str) -> int:
    return len(re.findall(pattern, text, re.MULTILINE))


def _sum(pattern: str, text: str) -> int:
    return sum(int(number) for number in re.findall(pattern, text, re.MULTILINE))


def _last(pattern: str, text: str) -> str:
    matches: list[str] = re.findall(pattern, text, re.MULTILINE)
    return matches[-1] if matches else ""
