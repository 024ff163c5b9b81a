"""The command line: `python -m tensordict show PATH` and `python -m tensordict verify PATH`."""

import argparse
import sys

from tensordict._io.store.report import describe, verify


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    parser = argparse.ArgumentParser("python -m tensordict", description="Inspect a saved store.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in (
        ("show", "print the tree, shapes, dtypes and sizes, without loading the data"),
        ("verify", "check the structure, sizes and checksums, and exit with status 1 if damaged"),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("path", help="the path or URL of a store's directory or .tdz archive")
    given = parser.parse_args(arguments)
    try:
        if given.command == "show":
            print(describe(given.path))
            return 0
        problems, extent = verify(given.path)
    except BrokenPipeError:  # The output was piped to a program such as `head`.
        return 0
    except (OSError, ImportError) as error:
        problems, extent = [str(error)], ""
    if problems:
        print(*problems, sep="\n", file=sys.stderr)
        return 1
    print(f"{given.path} is whole. Checked: {extent}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
