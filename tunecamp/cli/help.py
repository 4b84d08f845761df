"""The list of commands in `tunecamp --help`, which is grouped by the reader's job."""

from typing import Any

from typer.core import TyperGroup

JOBS = {
    "Port a library's tables to a new card": {
        "init": "Write a campaign file. --donor names the tables to start from.",
        "doctor": "Check that this machine can time kernels reliably.",
        "rank-donors": "Find out which card's tables are the best start.",
        "run": "Tune every entry, and write the tables and the report.",
        "audit-donor": "Check the new tables as a reviewer would, with no GPU.",
    },
    "Stop autotuning in production": {
        "capture": "Run your program, and record its autotuned kernels' calls.",
        "run": "Choose and check a config for each of those calls.",
        "exec": "Run your program on those configs, with no autotuning.",
        "warm": "Compile the kernels ahead of time, with no GPU.",
    },
    "Retune an MoE model for vLLM or SGLang": {
        "init": "Write a campaign file for the model, with --engine and --model.",
        "run": "Tune the engine's tables, and say how to load them.",
    },
    "Speed up a conv network": {
        "capture": "Run your program, and record the network's layers.",
        "init": "Write a campaign file for those layers, with --shapes.",
        "run": 'Tune those layers for torch.compile(backend="tunecamp").',
    },
    "Read the results": {
        "status": "Show how far a campaign has come, and what to run next.",
        "report": "Write the pull request's text and a page with charts.",
        "explain": "Say why an entry has its config.",
    },
    "Run a campaign one stage at a time": {
        "sweep": "Search for a faster config for each entry.",
        "confirm": "Time the best configs again, to see if their gains are real.",
        "route": "Find out which kernel is the fastest for each shape.",
        "emit-tables": "Write the tables from the measurements.",
    },
    "Study a kernel or a search": {
        "compare": "Decide whether a change to a kernel should land.",
        "inspect": "Show a config's registers, spills and instructions.",
        "shapes": "Read a list of shapes, or record one from a script.",
        "replay": "Try search strategies on stored measurements.",
    },
}
"""The commands of each job in the order of their use, with what each does for that job."""


class CommandsByJob(TyperGroup):
    """Lists the commands under `JOBS`. Any that an adapter adds beyond those come last."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        listed = {name for commands in JOBS.values() for name in commands}
        others = {
            name: command.get_short_help_str(formatter.width)
            for name, command in self.commands.items()
            if name not in listed
        }
        width = max(map(len, self.commands))
        for job, commands in {**JOBS, "Other commands": others}.items():
            if commands:
                with formatter.section(job):
                    formatter.write_dl([(n.ljust(width), text) for n, text in commands.items()])
