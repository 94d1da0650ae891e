"""Fuzzes a reader, or the detector of formats, with atheris.

A finding is a signal, a hang, or any exception that is no `FrontendError`. The run goes on after
one, and keeps the smallest input of each kind under FOLDER/TARGET/findings, beside its traceback.
The seeds are the models that the tests read; they are recorded in FOLDER on the first run.
"""

import argparse
import os
import re
import resource
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

TARGETS = ("onnx", "pytorch", "tflite", "stablehlo", "detector")
CPU_SECONDS_PER_INPUT = 10
MEMORY = 2 << 30
LARGEST_INPUT = 1 << 17


class Hang(BaseException):
    pass


class Journal:
    """The outcome of each input, on disk, where it outlives a process that dies."""

    def __init__(self, folder):
        self.findings, self.current = folder / "findings", folder / "current"
        self.outcomes = folder / "outcomes"
        self.findings.mkdir(parents=True, exist_ok=True)

    def note(self, outcome):
        with self.outcomes.open("a") as file:
            print(outcome, file=file)

    def note_finding(self, kind, data, account):
        self.note(kind := re.sub(r"\W+", "-", kind))
        path = self.findings / kind
        if not path.exists() or len(data) < path.stat().st_size:
            path.write_bytes(data)
            path.with_suffix(".txt").write_text(account, errors="replace")

    def summarize(self):
        counts = Counter(self.outcomes.read_text().split())
        total, read, refused = counts.total(), counts.pop("read", 0), counts.pop("refused", 0)
        for kind, count in counts.most_common():
            print(f"{count:6}  {self.findings / kind}")
        print(f"{total} inputs: {read} read, {refused} refused, ", end="")
        print(f"{counts.total()} findings of {len(counts)} kinds")
        return len(counts)


def kind_of(error):
    """Name an error by its type and the innermost function of the package that it came through."""
    while type(error).__name__ == "InternalError" and error.__cause__:
        error = error.__cause__
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if "unified_frontend" in frame.filename][-1]
    return f"{type(error).__name__} {Path(last.filename).stem} {last.name}"


def on_timer(*_):
    raise Hang


def parse_in_a_fork(command, input, **_):
    """Stands in for starting the StableHLO reader's parser, which takes far longer than parsing."""
    from unified_frontend.readers.stablehlo import bytecode

    near, far = os.pipe()
    if not (child := os.fork()):
        status = 1
        try:
            for crash in (
                signal.SIGSEGV,
                signal.SIGBUS,
                signal.SIGABRT,
                signal.SIGFPE,
                signal.SIGILL,
            ):
                signal.signal(crash, signal.SIG_DFL)  # libFuzzer would report it as its own
            with open(far, "w") as sys.stdout:
                status = bytecode._rewrite(input)
        finally:
            os._exit(status)
    os.close(far)
    with open(near, "rb") as pipe:
        output = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return subprocess.CompletedProcess(command, status, output, b"")


def attempt(data, journal, options):
    import unified_frontend as uf
    from unified_frontend.readers import Source

    journal.current.write_bytes(data)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_INPUT)
    try:
        if options.target == "detector":
            Source.of(data).format()
        else:
            graph = uf.read(data, format=options.target)
            repr(uf.lower(graph) if options.lower else graph)
        journal.note("read")
    except uf.FrontendError:
        journal.note("refused")
    except (Exception, Hang) as error:
        signal.setitimer(signal.ITIMER_PROF, 0)
        journal.note_finding(kind_of(error), data, traceback.format_exc())
    signal.setitimer(signal.ITIMER_PROF, 0)
    journal.current.unlink()


def work(journal, options):
    """Try inputs until the time is up or the process dies."""
    import atheris

    with atheris.instrument_imports(include=["unified_frontend.readers"]):
        __import__("unified_frontend.readers." + options.target.replace("detector", "formats"))
    from fuzz_mutations import mutator

    if options.target == "stablehlo":
        subprocess.run = parse_in_a_fork
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    signal.signal(signal.SIGPROF, on_timer)
    (corpus := options.folder / options.target / "corpus").mkdir(exist_ok=True)
    seeds = options.folder / options.target / "seeds"
    flags = [f"-max_total_time={options.seconds}", f"-max_len={LARGEST_INPUT}", "-timeout=120"]
    flags += [
        "-rss_limit_mb=0",
        "-mutate_depth=2",
        "-len_control=0",
        f"-artifact_prefix={corpus.parent}/",
    ]
    atheris.Setup(
        [sys.argv[0], str(corpus), *flags],
        lambda data: attempt(data, journal, options),
        custom_mutator=mutator(options.target, seeds),
    )
    atheris.Fuzz()


def supervise(journal, options):
    """Start a new worker whenever one dies."""
    seeds = options.folder / options.target / "seeds"
    if not seeds.exists():
        recorder = Path(__file__).with_name("fuzz_seeds.py")
        subprocess.run([sys.executable, recorder, options.target, seeds], check=True)
    log, end = journal.outcomes.with_name("log"), time.monotonic() + options.seconds
    while (left := int(end - time.monotonic())) > 0:
        journal.current.unlink(missing_ok=True)
        with log.open("w") as file:
            command = [sys.executable, *sys.argv, "--worker", f"--seconds={left}"]
            status = subprocess.run(command, stdout=file, stderr=file).returncode
        account = log.read_text(errors="replace")[-4000:]
        if journal.current.exists():
            journal.note_finding(f"Death {status}", journal.current.read_bytes(), account)
        elif status:
            sys.exit(f"{account}\nThe fuzzer itself failed.")


def replay(journal, options):
    """Try the findings again. Those that still fail stay."""
    signal.signal(signal.SIGPROF, on_timer)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    for account in sorted(journal.findings.glob("*.txt")):
        data = account.with_suffix("").read_bytes()
        account.with_suffix("").unlink()
        account.unlink()
        attempt(data, journal, options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--lower", action="store_true", help="lower what is read, too")
    parser.add_argument("--replay", action="store_true", help=replay.__doc__)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    journal = Journal(options.folder / options.target)
    if options.worker:
        return work(journal, options)
    journal.outcomes.write_text("")
    (replay if options.replay else supervise)(journal, options)
    return bool(journal.summarize())


if __name__ == "__main__":
    sys.exit(main())
