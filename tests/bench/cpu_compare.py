#!/usr/bin/env python3
"""Time mica's CPU back end and llama.cpp on the same GGUF files, and print a Markdown table.

The two take turns, so that a busy machine slows both alike. Each figure is the median over the
rounds, in tokens a second. `MICA_SIMD` chooses mica's instruction set; llama.cpp's is in its build.
"""

import argparse
import json
import subprocess
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple


class Rates(NamedTuple):
    prefill: float
    decode: float


def output_of(command: list[str | Path], options: str, args: argparse.Namespace) -> Any:
    shared = f"-p {args.prompt} -n {args.decode} -r 1 --threads {args.threads}"
    words = [*command, *shared.split(), *options.split()]
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)


def time_mica(args: argparse.Namespace, model: Path) -> Rates:
    options = f"--depth {args.depth} --device cpu --output json"
    report = output_of([args.mica, "bench", "-m", model], options, args)
    return Rates(report["prefill_tps"], report["decode_tps"])


def time_llama(args: argparse.Namespace, model: Path) -> Rates:
    options = f"-d {args.depth} -fa {args.flash_attention} -o json"
    prefill, decode = output_of([args.llama_bench, "-m", model], options, args)
    return Rates(prefill["avg_ts"], decode["avg_ts"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mica", type=Path)
    parser.add_argument("llama_bench", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--prompt", type=int, default=512, help="tokens of prefill")
    parser.add_argument("--decode", type=int, default=64, help="tokens of decode")
    parser.add_argument("--depth", type=int, default=0, help="tokens in the context beforehand")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--flash-attention", default="auto", help="llama-bench's -fa")
    args = parser.parse_args()

    print("| File | Prefill | llama.cpp | Ratio | Decode | llama.cpp | Ratio |")
    print("|---|---|---|---|---|---|---|")
    for model in args.models:
        rounds = [(time_mica(args, model), time_llama(args, model)) for _ in range(args.rounds)]
        cells = [model.stem]
        for phase in Rates._fields:
            ours, theirs = (median(getattr(run, phase) for run in runs) for runs in zip(*rounds))
            cells += [f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
