#!/usr/bin/env python3
"""Measure `mica serve` and `--each-line`. Options after `--` go to mica: -- -m smollm --device cpu

stream   one reply's rate through the server, against the same reply on stdout
clients  the total rate of eight clients, against that of one
lines    `--each-line`, against answering the same lines one by one on a loaded model
crowd    waves of 200 clients at once: their statuses, and the server's memory (Linux)
"""

import argparse
import json
import subprocess
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from statistics import median

import runner

TOPICS = ["tides", "bridges", "bread", "glaciers", "chess", "bees", "printing", "volcanoes"]
ADJECTIVES = ["red", "old", "small", "heavy", "wet", "quiet", "new", "cold", "tall", "empty"]
NOUNS = ["house", "dog", "river", "table", "book", "street", "window", "horse", "garden", "boat"]
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def question(number: int) -> str:
    return f"Write a long essay on {TOPICS[number % len(TOPICS)]}."


@contextmanager
def serve(mica: list[str]) -> Iterator[tuple[str, int]]:
    """Gives the URL and the process id of a server."""
    command = [*mica, "--no-think", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert server.stdout
        try:
            yield server.stdout.readline().decode().strip(), server.pid
        finally:
            server.terminate()


def ask(url: str, text: str, tokens: int) -> tuple[int, list[float]]:
    """Streams a reply. Gives its tokens, and when each piece of it came."""
    body = {
        "messages": [{"role": "user", "content": text}],
        "max_tokens": tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    with LOOPBACK.open(f"{url}/chat/completions", json.dumps(body).encode()) as response:
        chunks = [(time.perf_counter(), line) for line in response if line.startswith(b"data: {")]
    usage = json.loads(chunks[-1][1].removeprefix(b"data: "))["usage"]
    return usage["completion_tokens"], [when for when, _ in chunks]


def stream(mica: list[str], args: argparse.Namespace) -> str:
    # With speculation, the clock would choose other drafts in each run.
    mica = [*mica, "--set", "speculate=false"]
    command = [
        *mica,
        "--no-think",
        "--no-stdin",
        "--output",
        "events",
        "--max-tokens",
        str(args.tokens),
    ]
    direct, served = [], []
    with serve(mica) as (url, _):
        for _ in range(args.rounds):
            tokens, times = ask(url, question(0), args.tokens)
            served.append((tokens - 1) / (times[-1] - times[0]))
            with subprocess.Popen(
                [*command, question(0)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as run:
                events = [(time.perf_counter(), line) for line in run.stdout or []]
            times = [when for when, line in events if b'"type":"notice"' not in line]
            direct.append((tokens - 1) / (times[-1] - times[0]))
    plain, http = median(direct), median(served)
    return f"{http:.1f} tokens/s served, {plain:.1f} on stdout: {plain / http - 1:+.1%} time"


def clients(mica: list[str], args: argparse.Namespace) -> str:
    def rate(url: str, numbers: range) -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(len(numbers)) as pool:
            tokens = sum(pool.map(lambda n: ask(url, question(n), args.tokens)[0], numbers))
        return tokens / (time.perf_counter() - start)

    with serve(mica) as (url, _):
        ask(url, "Hello.", 8)
        rounds = [(rate(url, range(n, n + 1)), rate(url, range(8))) for n in range(args.rounds)]
    one, eight = map(median, zip(*rounds))
    return f"{eight:.1f} tokens/s for eight, {one:.1f} for one: {eight / one:.2f} times"


def lines(mica: list[str], args: argparse.Namespace) -> str:
    texts = [" ".join(words) for words in product(["the", "my"], ADJECTIVES, NOUNS)]
    command = [
        *mica,
        "--no-think",
        "--each-line",
        "--max-tokens",
        "12",
        "Give only the French for:",
    ]

    def seconds(*settings: str) -> float:
        with subprocess.Popen(
            [*command, *settings],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as run:
            assert run.stdin and run.stdout
            # The first answer leaves the model loaded and the instruction cached.
            print("a cat", file=run.stdin, flush=True)
            run.stdout.readline()
            start = time.perf_counter()
            answers, _ = run.communicate("\n".join(texts))
            assert answers.count("\n") == len(texts)
            return time.perf_counter() - start

    together, singly = seconds(), seconds("--set", "parallel=1")
    return f"{len(texts)} in {together:.2f} s, {singly:.2f} s singly: {singly / together:.2f} times"


def crowd(mica: list[str], args: argparse.Namespace) -> str:
    def status(url: str, number: int) -> int:
        try:
            ask(url, f"{number}. {question(number)}", 4)
        except urllib.error.HTTPError as error:
            return error.code
        return 200

    statuses: Counter[int] = Counter()
    memory = []
    with serve(mica) as (url, pid), ThreadPoolExecutor(200) as pool:
        for wave in range(2 * args.rounds):
            statuses.update(pool.map(lambda n: status(url, n), range(200 * wave, 200 * wave + 200)))
            resident = Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]
            memory.append(int(resident) // 1024)
    return f"statuses {dict(statuses)}; MiB resident after each wave {memory}"


if __name__ == "__main__":
    runner.run(__doc__, [stream, clients, lines, crowd], tokens=128, rounds=3)
