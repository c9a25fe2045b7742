#!/usr/bin/env python3
"""Time mica on input past its limits, and on ten times the usual work. Needs Linux and GNU time.

Each script has 2 GiB of address space. Times are processor time, of all of mica's threads.
"""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat
from pathlib import Path
from typing import Any

import serving

SENTENCE = "The ferry leaves the north pier at twenty to eight, in any weather. "
DEEP = '{"not":' * 100_000 + "1" + "}" * 100_000
DOUBLING = (
    "{% set n = namespace(s=START) %}{% for _ in range(99) %}{% set n.s = STEP %}{% endfor %}"
)
TEMPLATES = {
    "loops": "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
    "recurses": "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
    "doubles a string": DOUBLING.replace("START", "'x'").replace("STEP", "n.s ~ n.s"),
    "doubles a list": DOUBLING.replace("START", "1").replace("STEP", "[n.s, n.s]")
    + "{{ n.s | tojson }}",
}


def event(**delta: Any) -> str:
    return f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n"


def call(name: str, arguments: str) -> str:
    return event(tool_calls=[{"id": "a", "function": {"name": name, "arguments": arguments}}])


def reply(message: dict[str, str]) -> Iterator[str]:
    """The last message says what to stream."""
    match message["content"].split() if message["role"] == "user" else []:
        case ["endless"]:
            yield from repeat(event(content=SENTENCE * 100))
        case ["deep"]:
            yield call("calculate", DEEP)
        case ["yes"]:
            yield call("shell", '{"command": "yes"}')
        case ["words", count]:
            yield from repeat(event(content="word "), int(count))
        case _:
            yield event(content=message["content"][:70])
    yield "data: [DONE]\n\n"


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.writelines(part.encode() for part in reply(body["messages"][-1]))

    def log_message(self, *_: Any) -> None:
        pass


def cap() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


def report(name: str, seconds: float, kibibytes: float, said: str = "") -> None:
    print(f"{name:40}{seconds:6.2f} s{kibibytes / 1024:6.0f} MiB  {said}", flush=True)


def measure(name: str, command: list[str], stdin: str | Path = "") -> None:
    if isinstance(stdin, str):
        Path("stdin").write_text(stdin)
        stdin = Path("stdin")
    with stdin.open("rb") as source:
        timed = ["time", "-qo", "cost", "-f", "%U %S %M", *command]
        run = subprocess.run(
            timed, stdin=source, capture_output=True, text=True, preexec_fn=cap, check=False
        )
    user, system, kibibytes = map(float, Path("cost").read_text().split())
    said = (run.stderr or run.stdout).strip().splitlines()[-1][:110]
    report(name, user + system, kibibytes, said)


def refusals(remote: list[str], local: list[str], model: Path) -> None:
    zero = Path("/dev/zero")
    Path("deep.json").write_text(DEEP)
    measure("endless stdin", [*remote, "q"], zero)
    measure("an endless JSONL line", [*remote, "--input", "jsonl"], zero)
    measure("an endless attachment", [*remote, "-f", str(zero), "q"])
    measure("a deep schema", [*remote, "--schema", "deep.json", "q"])
    measure("a deep JSONL line", [*remote, "--input", "jsonl"], '{"content":' + DEEP + "}")
    measure("a deep call", [*remote, "--tool", "calculate", "deep"])
    measure("a tool that prints for ever", [*remote, "--tool=shell", "--allow=shell", "yes"])
    measure("an endless reply", [*remote, "endless"])
    measure("15 MB of text for a small context", local, SENTENCE * 220_000)

    Path("model").mkdir()
    for file in model.iterdir():
        Path("model", file.name).symlink_to(file)
    Path("model/chat_template.jinja").unlink(missing_ok=True)
    for name, template in TEMPLATES.items():
        Path("model/chat_template.jinja").write_text(template)
        measure(f"a template that {name}", [local[0], "inspect", "prompt", "-m", "./model", "q"])


def growth(remote: list[str], local: list[str]) -> None:
    turn = json.dumps({"role": "user", "content": SENTENCE}) + "\n"
    jsonl = ["--input", "jsonl"]
    for name, usual, command, stdin in [
        ("sentences, endpoint", 20_000, remote, lambda count: SENTENCE * count),
        ("sentences, model", 40, local, lambda count: SENTENCE * count),
        ("turns, endpoint", 20, [*remote, *jsonl], lambda count: turn * count),
        ("turns, model", 20, [*local, *jsonl], lambda count: turn * count),
        ("lines, endpoint", 200, [*remote, "--each-line"], lambda count: "q\n" * count),
        ("words of reply, endpoint", 20_000, remote, lambda count: f"words {count}"),
    ]:
        for count in (usual, 10 * usual):
            measure(f"{count} {name}", command, stdin(count))

    for count in (20, 200):
        with serving.serve(local) as (url, pid):
            client = [local[0], "--endpoint", url, *jsonl]
            subprocess.run(client, input=(turn * count).encode(), capture_output=True, check=False)
            ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))
            peak = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
        report(f"{count} turns, server", ticks / os.sysconf("SC_CLK_TCK"), int(peak))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mica", type=Path)
    parser.add_argument("model", type=Path, help="the folder of a small model, such as SmolLM2")
    args = parser.parse_args()
    mica, model = str(args.mica.resolve()), args.model.resolve()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Endpoint)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    remote = [mica, "--endpoint", f"http://127.0.0.1:{server.server_port}"]
    local = [mica, "-m", str(model), "--device=cpu", "--threads=1", "--max-tokens=4", "--seed=1"]
    local += ["--set", "engine.disk_cache=0"]
    # The first use of a model converts it.
    subprocess.run([*local, "--no-stdin", "q"], capture_output=True, check=False)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        refusals(remote, local, model)
        growth(remote, local)


if __name__ == "__main__":
    main()
