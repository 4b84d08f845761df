"""Answers the questions about a plug-in that need no device."""

from tunecamp.family import CurrentTable, Router
from tunecamp.shapes import Shape
from tunecamp.values import stored
from tunecamp.worker import catalog
from tunecamp.worker.configs import restored
from tunecamp.worker.messages import Message, PluginError, problem_from_json, problem_to_json
from tunecamp.worker.plugin import Plugin


class Describer:
    """The base of the worker roles that load a plug-in. Its methods take and return JSON data."""

    plugin: Plugin

    def sources(self) -> dict[str, Message]:
        return self.plugin.files

    def families(self) -> list[Message]:
        return [catalog.describe_family(family) for family in self.plugin.families.values()]

    def describe(self, family: str, problems: list[Message]) -> list[Message]:
        subject = self.plugin.families[family]
        return [catalog.describe_problem(subject, problem_from_json(p)) for p in problems]

    def resize(self, family: str, shape: Message, m: int) -> Message | None:
        resized = self.plugin.families[family].resize(Shape(shape), m)
        return None if resized is None else dict(resized)

    def skip(self, family: str, problem: Message, configs: list[Message]) -> list[str | None]:
        subject, parsed = self.plugin.families[family], problem_from_json(problem)
        reasons = (subject.skip(parsed, restored(subject, config)) for config in configs)
        return [str(reason) if reason else None for reason in reasons]

    def suggest(self, family: str, problem: Message) -> list[Message]:
        return list(map(stored, self.plugin.families[family].suggest(problem_from_json(problem))))

    def neighbours(self, family: str, problem: Message, config: Message) -> list[Message] | None:
        subject = self.plugin.families[family]
        found = subject.neighbours(problem_from_json(problem), restored(subject, config))
        return None if found is None else list(map(stored, found))

    def served_shapes(
        self, family: str, shape: Message, low: int, high: int | None
    ) -> list[Message]:
        return list(map(dict, self.plugin.families[family].served_shapes(Shape(shape), low, high)))

    def current_tables(self, device: str) -> list[CurrentTable]:
        return [t for each in self.plugin.families.values() for t in each.current_tables(device)]

    def current_launches(self, problems: list[Message]) -> list[Message] | None:
        """Describes each launch for these problems, or returns None if the plug-in cannot."""
        if (launches := self.plugin.current_launches) is None:
            return None
        found = []
        for name, stage, config in (e for p in problems for e in launches(problem_from_json(p))):
            if (family := self.plugin.families.get(name)) is None:
                raise PluginError(f"`current_launches` names '{name}', which is not a family")
            found.append(
                {
                    "family": name,
                    "key": family.key(stage.shape),
                    "problem": problem_to_json(stage),
                    "variants": list(family.variants(stage)),
                    "config": stored(config),
                }
            )
        return found

    def routes(self, family: str, problem: Message) -> Message:
        return catalog.describe_routes(self.plugin.families, family, problem_from_json(problem))

    def stages(self, family: str, problem: Message) -> dict[str, list[tuple[str, Message]]]:
        """Returns the stages of each route, each as the name of a family and its problem."""
        router = self.plugin.families[family]
        assert isinstance(router, Router)
        return {
            route: [(name, problem_to_json(stage)) for name, stage in stages]
            for route, stages in router.routes(problem_from_json(problem)).items()
        }
