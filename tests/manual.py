"""Takes the commands out of the manual, so that tests run the very words that users read."""

import re
import shlex
from pathlib import Path

from support import tunecamp

ROOT = Path(__file__).parents[1]
MEASURING = ("doctor", "rank-donors", "run", "route", "capture", "exec")


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def lines(page, language="(?:sh|console|yaml)"):
    """Each line of the page's blocks that installs, copies or runs tunecamp, as words."""
    for block in blocks(page, language):
        for line in block.replace("\\\n", " ").splitlines():
            if match := re.match(r"\s*(?:\$ )?(?:\w+=\S+ )?((?:tunecamp|pip|cp) .*)", line):
                yield shlex.split(match[1], comments=True)


def on_the_cpu(words):
    """The command as the manual tells a reader with no GPU to type it."""
    measures = words[1] in MEASURING and "--card" not in words
    return [*words[:2], *(["--device", "cpu"] if measures else []), *words[2:]]


def run(folder, words, env=None):
    done = tunecamp(folder, *on_the_cpu(words)[1:], env=env)
    assert done.returncode == 0, f"{shlex.join(words)}\n{done.stdout}{done.stderr}"
    return done.stdout
