"""Carries the tuner's candidates to an executor's workers, as saved kernels, and their times back."""

import os
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

from lanewise._native import Kernel, _Bench

Outcome: TypeAlias = tuple[int, float, str]

POLL_SECONDS = 0.01
IDLE_SECONDS = 10.0


@dataclass(frozen=True)
class Job:
    """What a worker makes its bench from."""

    name: str
    reference: bytes
    workload: tuple[Any, ...]
    examples: Mapping[str, object]


class Worker:
    """Keeps the arrays of the latest job on this process's device, until no work has come for a while."""

    lock = threading.Lock()
    kept: tuple[str, _Bench] | None = None
    expiry: threading.Timer | None = None

    @classmethod
    def start_afresh(cls) -> None:
        """For a forked child, which lacks the threads that held the lock and ran the timer."""
        cls.lock, cls.kept, cls.expiry = threading.Lock(), None, None

    @classmethod
    def release(cls) -> None:
        with cls.lock:
            cls.kept = None

    @classmethod
    def run(cls, job: Job, kernels: list[bytes], patience: float) -> list[Outcome]:
        with cls.lock:
            if cls.expiry is not None:
                cls.expiry.cancel()
            try:
                if cls.kept is None or cls.kept[0] != job.name:
                    cls.kept = None  # frees the device before the next bench fills it
                    cls.kept = job.name, _Bench(Kernel.from_bytes(job.reference), job.workload, job.examples)
                return cls.kept[1].run([Kernel.from_bytes(kernel) for kernel in kernels], patience)
            finally:
                cls.expiry = threading.Timer(IDLE_SECONDS, cls.release)
                cls.expiry.daemon = True
                cls.expiry.start()


os.register_at_fork(after_in_child=Worker.start_afresh)


def run_heat(job: Job, kernels: list[bytes], patience: float) -> list[Outcome]:
    return Worker.run(job, kernels, patience)


class RemoteBench:
    def __init__(self, executor: Executor, examples: Mapping[str, object]) -> None:
        self.executor = executor
        self.examples = examples
        self.job: Job | None = None
        self.has_result = False

    def __call__(
        self,
        reference: Kernel,
        workload: tuple[Any, ...],
        heats: list[tuple[list[Kernel], float]],
        should_stop: Callable[[], bool],
    ) -> list[list[Outcome]]:
        if self.job is None:
            self.job = Job(uuid.uuid4().hex, reference.to_bytes(), workload, dict(self.examples))
        futures = []
        try:
            with ThreadPoolExecutor() as savers:  # saving compiles a kernel's other variants
                saved = savers.map(lambda heat: [kernel.to_bytes() for kernel in heat[0]], heats)
                for kernels, (_, patience) in zip(saved, heats, strict=True):
                    futures.append(self.executor.submit(run_heat, self.job, kernels, patience))
            # Polled, since the futures of Dask and Ray need not work with concurrent.futures.wait().
            while not all(future.done() for future in futures):
                self.has_result = self.has_result or futures[0].done()
                if self.has_result and should_stop():
                    break
                time.sleep(POLL_SECONDS)
            self.has_result = True
            return [future.result() if future.done() else [] for future in futures]
        finally:
            for future in futures:
                future.cancel()
