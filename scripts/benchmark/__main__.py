"""Time each job beside its peers, check that the answers agree, and record peak memory.

    pip install -e ".[benchmark]"
    python scripts/benchmark [WORD ...]      # only the jobs whose name has one of the words
    python scripts/benchmark --against PATH  # the planners beside a checkout of an earlier release

Every contestant runs in a process of its own. A peer that has not finished after --patience seconds is stopped,
and its time is then a lower bound. The result is a Markdown table.
"""

import argparse
import multiprocessing
import sys
from pathlib import Path

import releases
from jobs import JOBS, Job, compile_kernels
from running import duration, isolated


def row(job: Job, patience: float) -> tuple[str, bool]:
    """The table's line, and whether ours finished. The ratio is to the fastest peer whose answer is as good."""
    ours, *others = (isolated(job, name, None if name == "ours" else patience) for name in job.contestants)
    if ours.answer is None:
        return f"| {job.name} | failed: {ours.remark} | | | | |", False
    cells, rivals = [], []
    for name, peer in zip(list(job.contestants)[1:], others, strict=True):
        if peer.answer is None and peer.remark != "unfinished":
            cells.append(f"{name} fails ({peer.remark})")
        elif peer.answer is None:
            cells.append(f"{name} > {duration(peer.seconds)}")
            rivals.append((peer.seconds, "> "))
        else:
            cells.append(f"{name} {duration(peer.seconds)}, {peer.megabytes:.0f} MB")
            if abs(peer.answer - ours.answer) <= job.tolerance:
                rivals.append((peer.seconds, ""))
            else:
                cells[-1] += f", gets {peer.answer:.6g}"
    ratio = f"{min(rivals)[1]}{min(rivals)[0] / ours.seconds:.3g}×" if rivals else ""
    answer = f"{ours.answer:.6g} ({ours.remark})" if ours.remark else f"{ours.answer:.6g}"
    figures = [job.name, duration(ours.seconds), f"{ours.megabytes:.0f} MB", answer, "; ".join(cells), ratio]
    return f"| {' | '.join(figures)} |", True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--patience", type=float, default=15)
    parser.add_argument("--against", type=Path, metavar="PATH")
    args, finished = parser.parse_args(), True
    if args.against and not (args.against / "stablemix").is_dir():
        parser.error(f"{args.against} has no folder stablemix. Make a checkout with: git worktree add PATH COMMIT")
    compiler = multiprocessing.get_context("spawn").Process(target=compile_kernels)  # or all would inherit its memory
    compiler.start()
    compiler.join()
    if args.against:
        for line in releases.table(args.against, args.words):
            print(line, flush=True)
        return 0
    print("| Job | Time | Memory | Answer | Peers | Ratio |\n|---|---|---|---|---|---|")
    for job in JOBS:
        if not args.words or any(word in job.name for word in args.words):
            line, done = row(job, args.patience)
            print(line, flush=True)
            finished &= done
    return 0 if finished else 1


if __name__ == "__main__":
    sys.exit(main())
