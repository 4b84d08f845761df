"""Runs the control flow of a compiled warp-specialised kernel, without its arithmetic on tiles.

It reads Triton's own IR, so it also sees what the front end got wrong. Each 1 KiB page of shared
memory holds the name of the copy that filled it. Roles run as far ahead as their barriers allow,
and a copy arrives only when all of them wait, which is the worst that the hardware may do.
"""

import math
import operator
import re
from collections import defaultdict
from dataclasses import dataclass, field

_VALUE = r"%[\w#.$-]+"
_INTEGER = {
    **{"addi": operator.add, "subi": operator.sub, "muli": operator.mul, "xori": operator.xor},
    **{"andi": operator.and_, "ori": operator.or_, "minsi": min, "maxsi": max},
    **{"shrsi": operator.rshift, "shrui": operator.rshift, "shli": operator.lshift},
    **{"divsi": lambda a, b: int(a / b), "remsi": lambda a, b: int(math.fmod(a, b))},
    **{"extui": lambda a: a % 2**32, "extsi": int, "trunci": lambda a: (a + 2**31) % 2**32 - 2**31},
    **{"eq": operator.eq, "ne": operator.ne, "slt": operator.lt, "sle": operator.le},
    **{"sgt": operator.gt, "sge": operator.ge},
}


@dataclass
class Operation:
    text: str
    body: list = field(default_factory=list)

    def __post_init__(self):
        parts = re.match(r"(?:(%[^ :]+)(?::\d+)? = )?(?:\w+\.)?(\w*)(.*)", self.text)
        self.result, self.name, self.rest = parts.groups()
        self.operands = re.findall(_VALUE, self.rest)

    def size(self, which=-1):
        """The bytes of one of the shared memory types that the line names."""
        *sides, kind = re.findall(r"memdesc<(\w+)", self.text)[which].split("x")
        return math.prod(map(int, sides)) * int(re.sub(r"\D", "", kind)) // 8


def _parse(ttgir):
    """The kernel's operations. A region's lines are the body of the line that opens it."""
    stack = [[]]
    for line in map(str.strip, ttgir.splitlines()):
        if line.startswith("}"):
            stack.pop()
        if line.endswith("{") or not line.startswith(("}", "#")):
            stack[-1].append(Operation(line.removeprefix("} ")))
        if line.endswith("{"):
            stack.append(stack[-1][-1].body)
    return next(op for op in stack[0] if op.body).body[0]


class Program:
    """After `run`, `tiles` has each stored tile's position, and the pages that each step read.

    A page is named by its copy's descriptor and position, and its place in that copy.
    """

    def __init__(self, ttgir, arguments, program, programs):
        self._kernel, self._ids = _parse(ttgir), {"program_id": program, "num_programs": programs}
        self._arguments = {name: arguments.get(name[1:], name) for name in self._kernel.operands}
        self._phases, self._awaited = defaultdict(int), {}
        self._copies, self._pages, self._in_use = [], {}, defaultdict(list)
        self._roles, self._steps, self.tiles = [], defaultdict(list), []

    def run(self):
        for _ in self._block(self._kernel.body, self._arguments, None):
            raise AssertionError("the kernel waits before its roles start")
        while self._roles:
            before = dict(self._phases), len(self._roles)
            self._roles = [role for role in self._roles if next(role, None)]
            if before == (dict(self._phases), len(self._roles)):
                assert self._copies, "every role waits, and no copy is under way"
                self._arrive(*self._copies.pop(0))
        assert not self._copies, "the program ends before its copies"
        return self

    def _arrive(self, barrier, pages, size):
        self._pages.update(pages)
        self._awaited[barrier] -= size
        if not self._awaited[barrier]:
            del self._awaited[barrier]
            self._phases[barrier] += 1

    def _block(self, body, values, role):
        """Yields whenever it has to wait, and returns what the region yields."""
        for at, op in enumerate(body):
            given, results = [values.get(name) for name in op.operands], []
            if op.name == "yield":
                return given
            if op.name == "for":
                (_, *bounds), results = given[:4], given[5::2]
                for i in range(*bounds):
                    inner = {
                        op.operands[0]: i,
                        **dict(zip(op.operands[4::2], results, strict=True)),
                    }
                    results = yield from self._block(op.body, values | inner, role)
            elif op.name == "if":
                other = [each.body for each in body[at + 1 : at + 2] if each.name == "else"]
                chosen = op.body if given[0] else next(iter(other), [])
                results = yield from self._block(chosen, dict(values), role)
            elif op.name == "warp_specialize":
                for each in (each for each in body[at:] if each.body):
                    captured = dict(zip(each.operands, given, strict=False))
                    self._roles.append(self._block(each.body, values | captured, each.name))
                return []
            elif op.name == "wait_barrier":
                while all(given[2:3]) and self._phases[given[0]] % 2 == given[1]:
                    yield True
            else:
                results = [self._step(op, given, role)]
            if results:
                values[op.result] = results[0]
                values.update({f"{op.result}#{i}": each for i, each in enumerate(results)})
        return []

    def _step(self, op, given, role):
        """Integers are Python's, shared memory is (allocation, byte), and a tile is None."""
        name = op.rest.split()[0].strip(",") if op.name == "cmpi" else op.name
        if name in _INTEGER and all(isinstance(each, int) for each in given):
            return _INTEGER[name](*given)
        if name == "constant":
            word = {"true": "1", "false": "0"}.get(op.rest.split()[0], op.rest.split()[0])
            return int(word) if re.fullmatch(r"-?\d+", word) else None
        if name == "select":
            return given[1] if given[0] else given[2]
        if name in ("get_program_id", "get_num_programs"):
            return self._ids[name.removeprefix("get_")]
        if name == "local_alloc":
            return op.result, 0
        if name == "memdesc_index":
            return given[0][0], given[0][1] + given[1] * op.size()
        if name == "memdesc_subslice":
            return given[0][0], given[0][1] + 1024 * int(re.search(r"\[(\d+)", op.rest)[1])
        if name in ("memdesc_reinterpret", "memdesc_trans"):
            return given[0]
        return self._act(op, given, role)

    def _act(self, op, given, role):
        def pages(memory, size):
            return range(memory[1] // 1024, -(-(memory[1] + size) // 1024))

        def overwrite(span):
            used = {page for dots in self._in_use.values() for dot in dots for page in dot}
            assert not used & set(span), "a page is overwritten while a product reads it"
            self._pages.update(dict.fromkeys(span))

        if op.name == "barrier_expect" and given[1]:
            assert given[0] not in self._awaited
            self._awaited[given[0]] = int(op.rest.split(",")[1])
        elif op.name == "arrive_barrier" and all(given[1:]):
            self._phases[given[0]] += 1
        elif op.name == "async_tma_copy_global_to_local" and given[-1]:
            source, *position, memory, barrier, _ = given
            overwrite(span := pages(memory, op.size()))
            named = {page: (source[1:], position, i) for i, page in enumerate(span)}
            self._copies.append((barrier, named, op.size()))
        elif op.name == "warp_group_dot":
            spans = [pages(given[i], op.size(i)) for i in (0, 1)]
            assert all(self._pages.get(page) for span in spans for page in span), "not yet fetched"
            self._in_use[role].append([*spans[0], *spans[1]])
            self._steps[role].append(sorted(self._pages[span[0]] for span in spans))
        elif op.name == "warp_group_dot_wait":
            del self._in_use[role][: -int(re.search(r"pendings = (\d+)", op.rest)[1]) or None]
        elif op.name == "local_store":
            overwrite(pages(given[1], op.size()))
        elif op.name == "async_tma_copy_local_to_global":
            self.tiles.append((given[1:-1], self._steps.pop(role)))
