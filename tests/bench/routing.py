#!/usr/bin/env python3
"""Score how well a model chooses tools, on questions like tests/cases/routing.jsonl.

A question is handled rightly if the first call is to its `tool` (or there is none, for null), the
response is not blank and holds `answer_has` in any letter case, and there is reasoning.
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any


def faults(case: dict[str, Any], reply: dict[str, Any]) -> list[str]:
    called = [call["name"] for call in reply["tool_calls"]]
    expected = case["answer_has"] or ""
    checks = {
        f"called {called}": called[:1] == ([case["tool"]] if case["tool"] else []),
        "blank": bool(reply["response"].strip()),
        f"lacks {expected!r}": expected.lower() in reply["response"].lower().replace(",", ""),
        "no reasoning": bool(reply["reasoning"].strip()),
    }
    return [fault for fault, passed in checks.items() if not passed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to mica.")
    parser.add_argument("mica", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("cases", type=Path, nargs="+")
    args, options = parser.parse_known_args()

    for path in args.cases:
        cases = [json.loads(line) for line in path.read_text().splitlines()]
        run = subprocess.run(
            [args.mica.resolve(), "--each-line", "--tools", "--output", "json", *options],
            input="".join(case["question"] + "\n" for case in cases),
            cwd=args.workspace,
            stdout=subprocess.PIPE,
            text=True,
            check=False,  # A reply that reaches --max-tokens is still scored.
        )
        right = 0
        for case, line in zip(cases, run.stdout.splitlines(), strict=True):
            reply = json.loads(line)
            if found := faults(case, reply):
                print(f"{case['question']}: {', '.join(found)}: {reply['response'][:200]!r}")
            right += not found
        print(f"{path.name}: {right} of {len(cases)}", flush=True)


if __name__ == "__main__":
    main()
