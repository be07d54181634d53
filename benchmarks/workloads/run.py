"""Checks and times every workload beside PyTorch eager, torch.compile, Triton and TVM, on a CUDA GPU.

    python benchmarks/workloads/run.py [--tune SECONDS] [--out FOLDER] [WORD...]

With --out, writes workloads.md and workloads.svg there. Words select the cases whose names contain them.
"""

import argparse
import contextlib
import multiprocessing
import os
import queue
import sys
import time
from pathlib import Path
from typing import Any

import tables

Results = dict[str, dict[str, float]]


def work(share: list[int], options: argparse.Namespace, gpu: Any, compiled: Any, finished: Any) -> None:
    """Compiles alongside the other workers, then takes the GPU alone to time."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    import torch
    from cases import CASES
    from measure import Contest
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    autotune = CachingAutotuner.autotune_to_one_config

    def autotune_alone(*arguments: Any, **keywords: Any) -> Any:
        with gpu:
            return autotune(*arguments, **keywords)

    setattr(CachingAutotuner, "autotune_to_one_config", autotune_alone)  # noqa: B010

    contests = {}
    for number in share:
        try:
            contests[number] = Contest(CASES[number], gpu, not options.no_opencl)
        except Exception as error:
            finished.put((number, repr(error)))
        torch.cuda.empty_cache()
    compiled.wait()
    with gpu:
        time.sleep(0.2)
        for number, contest in contests.items():
            try:
                finished.put((number, contest.run(options.tune)))
            except Exception as error:
                finished.put((number, repr(error)))
        torch.cuda.empty_cache()
    compiled.wait()  # a process that exits disturbs the one that is timing


def next_outcome(finished: Any, workers: list[Any]) -> Any:
    while not any(worker.exitcode for worker in workers):
        with contextlib.suppress(queue.Empty):
            return finished.get(timeout=1)
    sys.exit("a worker has failed")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*")
    parser.add_argument("--tune", type=float, default=60, help="seconds for each main shape; 0 skips tuning")
    parser.add_argument("--out", type=Path, help="a folder for the tables and the chart")
    parser.add_argument("--no-opencl", action="store_true")
    options = parser.parse_args()
    from cases import CASES

    chosen = [
        n for n, case in enumerate(CASES) if not options.words or any(w in case.name for w in options.words)
    ]
    chosen.sort(key=lambda n: CASES[n].group != "main")
    context = multiprocessing.get_context("spawn")
    count = max(min(len(chosen), (os.cpu_count() or 2) - 1, 15), 1)
    shared = (options, context.RLock(), context.Barrier(count), finished := context.Queue())
    workers = [
        context.Process(target=work, args=(chosen[n::count], *shared), daemon=True) for n in range(count)
    ]
    for worker in workers:
        worker.start()

    results: Results = {}
    with contextlib.suppress(KeyboardInterrupt):  # keeps what has been timed
        for _ in chosen:
            number, outcome = next_outcome(finished, workers)
            if isinstance(outcome, dict):
                results[CASES[number].name] = outcome
                outcome = "  ".join(f"{who} {took:.1f}" for who, took in outcome.items())
            print(f"{CASES[number].name:42}{outcome}", flush=True)
    if options.out:
        rows = [(case.name, case.group, results[case.name]) for case in CASES if case.name in results]
        tables.write(options.out, rows)
    return 0 if len(results) == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
