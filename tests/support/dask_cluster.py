"""A real Dask scheduler and two workers on loopback, which share neither a folder nor a clock."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from distributed import Client
from workers import eventually

_ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_RECORDER = """
from distributed.comm import tcp, utils

def from_frames(frames, *arguments, **options):
    with open({path!r}, "ab") as file:
        file.writelines(frames)
    return utils.from_frames(frames, *arguments, **options)

tcp.from_frames = from_frames
"""
_OTHER_CLOCK = "import time; real = time.monotonic; time.monotonic = lambda: real() + {lead}"


class DaskCluster:
    def __init__(self, folder):
        self.folder, self.started = folder, []
        self.hosts = [folder / "host0", folder / "host1"]

    def start(self):
        announced, recorder = self.folder / "scheduler.json", self.folder / "recorder.py"
        recorder.write_text(_RECORDER.format(path=str(self.folder / "traffic")))
        options = ["--port", "0", "--scheduler-file", announced, "--preload", recorder]
        self.scheduler = self._start("scheduler", self.folder, *options)
        eventually(lambda: announced.exists() and announced.read_text().endswith("}"))
        self.address = json.loads(announced.read_text())["address"]
        for host, lead in zip(self.hosts, (100_000, 5000), strict=True):
            host.mkdir()
            (host / "sitecustomize.py").write_text(_OTHER_CLOCK.format(lead=lead))
        self.nannies = [self._start_worker(host) for host in self.hosts]
        self.client = Client(self.address, set_as_default=False)
        self.make_whole()

    def _start_worker(self, host):
        return self._start("worker", host, self.address, "--nthreads=1", "--local-directory", host)

    def _start(self, kind, home, *options):
        path = [home, Path(__file__).parent, *sys.path]
        with (self.folder / "log").open("a") as log:
            process = psutil.Popen(
                [sys.executable, "-m", "dask", kind, *options, *_ON_LOOPBACK],
                env={**os.environ, "TMPDIR": home, "PYTHONPATH": os.pathsep.join(map(str, path))},
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self.started.append(process)
        return process

    def make_whole(self):
        for number, nanny in enumerate(self.nannies):
            if nanny.poll() is not None:
                self.nannies[number] = self._start_worker(self.hosts[number])
        eventually(lambda: len(self.worker_pids()) == 2)

    def worker_pids(self):
        return list(self.client.run(os.getpid, on_error="ignore").values())

    def kill_worker(self, number):
        """Its nanny starts another."""
        (worker,) = [p for p in self.nannies[number].children() if p.pid in self.worker_pids()]
        worker.kill()

    def kill_host(self, number):
        _kill_tree(self.nannies[number])

    def task_processes(self):
        found = []
        for nanny in self.nannies:
            with suppress(psutil.NoSuchProcess):
                family = nanny.children(recursive=True)
                found += [
                    p for p in family if "oml_pg.executor.task_process" in " ".join(p.cmdline())
                ]
        return found

    def files(self, pattern="*"):
        return [path for host in self.hosts for path in host.glob(f"*/oml_pg-*/{pattern}")]

    def is_clean(self):
        n_keys = self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        n_values = self.client.run(lambda dask_worker: len(dask_worker.data)).values()
        return not (n_keys or any(n_values) or self.task_processes() or self.files())

    def overheard(self):
        """All that the scheduler has received, and all that it and the workers have logged."""
        return (self.folder / "traffic").read_bytes() + (self.folder / "log").read_bytes()


def _kill_tree(process):
    if process.poll() is None:
        for one in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                one.kill()
        process.wait()


@contextmanager
def running_cluster(folder):
    cluster = DaskCluster(folder)
    try:
        cluster.start()
        with cluster.client:
            yield cluster
    finally:
        for process in cluster.started:
            _kill_tree(process)
