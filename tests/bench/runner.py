"""The command line that `serving.py` and `replies.py` share."""

import argparse
from collections.abc import Callable, Sequence

# Takes the command that starts mica, and the script's options. Gives a line to print.
Measure = Callable[[list[str], argparse.Namespace], str]


def run(description: str | None, measures: Sequence[Measure], **counts: int) -> None:
    """`counts` are further options, with their defaults."""
    named = {measure.__name__: measure for measure in measures}
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mica")
    parser.add_argument("options", nargs="*", help="for mica")
    parser.add_argument("--only", choices=named, action="append")
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_intermixed_args()

    for name in args.only or named:
        print(f"{name}: {named[name]([args.mica, '--seed', '1', *args.options], args)}", flush=True)
