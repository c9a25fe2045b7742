#!/usr/bin/env python3
"""Time one prompt through `mica bench`, stdin and the TUI, beside llama.cpp (Unix).

All four run on the CPU, with the same GGUF and, where they take text, the same templated prompt.
Prints a Markdown table of seconds to read the prompt, and tokens a second in the reply.
"""

import argparse
import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time
from pathlib import Path

REPLY_TOKENS = 64
SETTINGS = ["disk_cache=0", "save_chats=false", "temperature=0", f"max_tokens={REPLY_TOKENS}"]
Timing = tuple[float, float]


def run(*command: object, text: str = "") -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    return subprocess.run(words, input=text, capture_output=True, text=True, check=False)


def count_tokens(mica: list[str], text: str) -> int:
    return len(json.loads(run(*mica, "inspect", "tokens", text=text).stdout))


def through_llama(args: argparse.Namespace, prompt: str) -> Timing:
    options = f"-n {REPLY_TOKENS} -t {args.threads} -c 16384 --temp 0 -no-cnv --no-escape"
    log = run(args.llama_completion, "-m", args.model, "-p", prompt, *options.split()).stderr
    prefill, decode = re.findall(r"eval time = +([\d.]+) ms / +(\d+)", log)
    return float(prefill[0]) / 1000, int(decode[1]) * 1000 / float(decode[0])


def through_bench(mica: list[str], tokens: int) -> Timing:
    bench = [*mica, "bench", "-r", 1, "--output", "json"]
    prefill = json.loads(run(*bench, "-p", tokens, "-n", 0).stdout)
    decode = json.loads(run(*bench, "-p", 0, "-n", REPLY_TOKENS, "--depth", tokens).stdout)
    return tokens / prefill["prefill_tps"], decode["decode_tps"]


def through_stdin(mica: list[str], message: str) -> Timing:
    usage = json.loads(run(*mica, "--output", "json", text=message).stdout)["usage"]
    return usage["prefill_seconds"], usage["completion_tokens"] / usage["decode_seconds"]


def through_tui(mica: list[str], message: str) -> Timing:
    """From Enter to the first rate on the status line, and the last rate there."""
    process, terminal = pty.fork()
    if process == 0:
        os.execvp(mica[0], mica)

    def redraw(columns: int) -> None:
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 40, columns, 0, 0))

    def screen_until(text: bytes | None, quiet: float) -> bytes:
        seen = b""
        while not (text and text in seen) and select.select([terminal], [], [], quiet)[0]:
            seen += os.read(terminal, 1 << 16)
        return seen

    redraw(160)
    screen_until(None, 3)
    with open(terminal, "wb", closefd=False) as keys:
        keys.write(b"\x1b[200~" + message.encode() + b"\x1b[201~")
    screen_until(None, 1)
    start = time.perf_counter()
    os.write(terminal, b"\r")
    screen_until(b"tok/s", 60)
    seconds = time.perf_counter() - start
    screen_until(None, 2)
    redraw(161)
    status = re.sub(rb"\x1b\[[\d;?]*\w", b" ", screen_until(None, 1))
    os.close(terminal)
    os.waitpid(process, 0)
    return seconds, float(re.findall(rb"([\d.]+) +tok/s", status)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mica")
    parser.add_argument("llama_completion")
    parser.add_argument("model")
    parser.add_argument("text", type=Path, help="prose to make the prompts from")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--tokens", type=int, nargs="+", default=[20, 8000])
    args = parser.parse_args()

    mica = [args.mica, "-m", args.model, "--device", "cpu", "--threads", str(args.threads)]
    mica += ["--no-think", "--no-tools", *(f"--set={setting}" for setting in SETTINGS)]
    text = args.text.read_text(encoding="utf-8").strip()
    characters_in_token = len(text) / count_tokens(mica, text)
    print("| Tokens | Through | Seconds to read | Ratio | Reply, tokens/s | Ratio |")
    print("|---|---|---|---|---|---|")
    for size in args.tokens:
        message = "Write a long essay on this: " + text[: int((size - 7) * characters_in_token)]
        prompt = run(*mica, "inspect", "prompt", message).stdout
        tokens, peer = count_tokens(mica, prompt), through_llama(args, prompt)
        timings = {
            "llama.cpp": peer,
            "`mica bench`": through_bench(mica, tokens),
            "stdin": through_stdin(mica, message),
            "TUI": through_tui(mica, message),
        }
        for name, (seconds, rate) in timings.items():
            ratios = f"{peer[0] / seconds:.1f} | {rate:.1f} | {rate / peer[1]:.1f}"
            print(f"| {tokens:,} | {name} | {seconds:.2f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
