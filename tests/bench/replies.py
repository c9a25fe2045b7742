#!/usr/bin/env python3
"""Measure whole replies, and the start. Options after `--` go to mica: -- -m smollm --device cpu

thinking  tokens a second with and without speculation, on prompts that the drafter was not tuned to
varied    the same on text drawn nearly at random, where speculation can only lose
start     seconds from starting the process to its first token, and its peak memory (Unix)
growth    the same two after three prompts, each ten times as long as the last
"""

import argparse
import json
import os
import subprocess
import time
from statistics import median

import runner

THINKING = [
    "A train covers 210 km in 2.5 hours. How far does it go in 40 minutes?",
    "Write a Python function that tells whether a year is a leap year.",
    "Why does ice float on water?",
]
# Common words still recur, and so prompt drafts, but what follows them is left to chance.
AT_RANDOM = ["--no-think", "--temperature", "5", "--max-tokens", "200"]
AT_RANDOM += ["--set", "top_k=40", "--set", "top_p=1.0", "--set", "min_p=0.0"]


def speculation(mica: list[str], prompts: list[str]) -> str:
    tokens, seconds = 0, {"true": 0.0, "false": 0.0}
    for prompt in prompts:
        texts = set()
        for setting in seconds:
            command = [
                *mica,
                "--no-stdin",
                "--output",
                "json",
                "--set",
                f"speculate={setting}",
                prompt,
            ]
            turn = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
            seconds[setting] += turn["usage"]["decode_seconds"]
            texts.add((turn["reasoning"], turn["response"]))
        if len(texts) > 1:
            print(f"the two replies to {prompt!r} differ")
        tokens += turn["usage"]["completion_tokens"]
    on, off = (tokens / taken for taken in seconds.values())
    return f"{tokens} tokens at {on:.1f} a second, {off:.1f} without: {on / off:.2f} times"


def thinking(mica: list[str], _: argparse.Namespace) -> str:
    return speculation(mica, THINKING)


def varied(mica: list[str], _: argparse.Namespace) -> str:
    return speculation([*mica, *AT_RANDOM], ["Write a long story."])


def first_token(command: list[str]) -> tuple[float, float]:
    """Gives the seconds to it, and the gigabytes resident at the peak."""
    start = time.perf_counter()
    run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert run.stdout
    next(line for line in run.stdout if json.loads(line)["type"] != "notice")
    seconds = time.perf_counter() - start
    run.stdout.read()
    return seconds, os.wait4(run.pid, 0)[2].ru_maxrss * 1024 / 1e9


def start(mica: list[str], _: argparse.Namespace) -> str:
    command = [*mica, "--no-stdin", "--output", "events", "--max-tokens", "4"]
    first_token([*command, "Hello."])
    reports = []
    for name, setting in [("prefix on disk", []), ("without", ["--set", "disk_cache=0"])]:
        seconds, memory = zip(*(first_token([*command, *setting, text]) for text in THINKING))
        reports.append(f"{name} {median(seconds):.2f} s, {max(memory):.2f} GB")
    return "; ".join(reports)


def growth(mica: list[str], _: argparse.Namespace) -> str:
    reports = []
    for lines in [5, 50, 500]:
        text = "".join(
            f"Crate {number:03} went by sea to the port of Leith.\n" for number in range(lines)
        )
        options = ["--no-stdin", "--no-think", "--set", "disk_cache=0", "--max-tokens", "4"]
        seconds, memory = first_token([*mica, *options, "--output", "events", text])
        tokens = json.loads(
            subprocess.check_output([*mica, "inspect", "tokens"], input=text.encode())
        )
        reports.append(f"{len(tokens)} tokens {seconds:.2f} s, {memory:.2f} GB")
    return "; ".join(reports)


if __name__ == "__main__":
    runner.run(__doc__, [thinking, varied, start, growth])
