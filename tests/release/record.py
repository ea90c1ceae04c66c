"""Writes the pins of a release: `python -m release.record COMMIT`, in tests/.

PYTHONPATH must name the three packages of a checkout of it, so that it is the release that answers.
"""

import json
import sys
import tempfile
from pathlib import Path

from release import answers, names


def write(path, found):
    """One entry a line, with floats cut to what another machine can repeat."""
    found = json.loads(json.dumps(found), parse_float=lambda text: float(f"{float(text):.7g}"))
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in found.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record(folder):
    folder.mkdir()
    with (
        tempfile.TemporaryDirectory() as home,
        answers.filled(home) as gnn,
        answers.serving(home) as (_, http),
    ):
        for gather, *arguments in [
            (names.commands,),
            (names.python,),
            (names.routes, http),
            (names.metrics, http),
            (answers.exact, gnn),
            (answers.answered, gnn),
            (answers.replies, http),
        ]:
            write(folder / f"{gather.__name__}.json", gather(*arguments))


if __name__ == "__main__":
    record(Path(__file__).parent / sys.argv[1])
