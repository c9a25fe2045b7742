#!/usr/bin/env python3
"""Score Granite's calls on files of the Berkeley Function Calling Leaderboard, through mica serve.

NAME.jsonl holds questions, and NAME.answers.jsonl the values allowed for each argument. With no
such file, the right reply has no call. Calls may come in any order, and strings are compared
without case, spaces or punctuation. This follows the leaderboard's checker but is not that program.
"""

import argparse
import json
import re
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

Call = tuple[str, Any]
TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
# Under another family's dialect mica sees no call in Granite's reply, and so does not steer it.
PLAIN = ["--set", "chat.dialect=hermes"]


def as_json_schema(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    return {
        key: TYPES.get(value, value)
        if key == "type" and isinstance(value, str)
        else as_json_schema(value)
        for key, value in node.items()
    }


def ask(url: str, case: dict[str, Any]) -> dict[str, Any]:
    tools = [{"type": "function", "function": as_json_schema(tool)} for tool in case["function"]]
    body = json.dumps({"messages": case["question"][0], "tools": tools}).encode()
    request = urllib.request.Request(
        f"{url}/chat/completions", body, {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


def calls_of(mica: Path, message: dict[str, Any], plain: bool) -> list[Call]:
    if plain:
        command = [mica, "inspect", "reply", "--dialect", "granite"]
        split = subprocess.check_output(command, input=message["content"] or "", text=True)
        return [(call["name"], call["arguments"]) for call in json.loads(split)["tool_calls"]]
    functions = [call["function"] for call in message.get("tool_calls") or []]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def equals(given: Any, allowed: Any) -> bool:
    if isinstance(given, dict) and isinstance(allowed, dict):
        return given.keys() <= allowed.keys() and all(
            any(equals(given.get(key, ""), value) for value in values)
            for key, values in allowed.items()
        )
    if isinstance(given, list) and isinstance(allowed, list):
        return len(given) == len(allowed) and all(map(equals, given, allowed))
    if isinstance(given, str) and isinstance(allowed, str):
        bare = partial(re.sub, r"[ ,./\-_*^]", "")
        return bare(given).lower() == bare(allowed).lower()
    return given == allowed


def is_right(calls: list[Call], expected: list[dict[str, Any]]) -> bool:
    return len(calls) == len(expected) and any(
        all(
            name in answer and equals(arguments, answer[name])
            for (name, arguments), answer in zip(calls, order)
        )
        for order in permutations(expected)
    )


def read_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to mica.")
    parser.add_argument("mica", type=Path)
    parser.add_argument("questions", type=Path, nargs="+")
    parser.add_argument("--plain", action="store_true", help="the template alone, with no grammar")
    args, options = parser.parse_known_args()

    command = [args.mica, "serve", "--port", "0", "--no-think", "--temperature", "0", *options]
    with subprocess.Popen(
        command + PLAIN * args.plain, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().split()[-1]
            for path in args.questions:
                cases, answers = read_lines(path), path.with_suffix(".answers.jsonl")
                truths = (
                    {row["id"]: row["ground_truth"] for row in read_lines(answers)}
                    if answers.exists()
                    else {}
                )
                with ThreadPoolExecutor(16) as pool:
                    messages = list(pool.map(partial(ask, url), cases))
                right = 0
                for case, message in zip(cases, messages):
                    calls = calls_of(args.mica, message, args.plain)
                    if is_right(calls, truths.get(case["id"], [])):
                        right += 1
                    else:
                        print(f"  {case['id']}: {calls}")
                print(f"{path.stem}: {right} of {len(cases)}", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
