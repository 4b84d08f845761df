"""Small tables of the project's own, and generators of tables in many styles."""

import json
from dataclasses import dataclass

from hypothesis import strategies as st

from tunecamp.tables import EntryId, Table, TableSet
from tunecamp.tables.naming import parse_name

SMALL = "N=1,C=8,H=4,W=4,K=8,R=1,S=1,sh=1,sw=1,ph=0,pw=0,dh=1,dw=1"
LARGE = "N=2,C=8,H=64,W=64,K=8,R=1,S=1,sh=1,sw=1,ph=0,pw=0,dh=1,dw=1"
OTHER = "N=3,C=8,H=9,W=9,K=8,R=1,S=1,sh=1,sw=1,ph=0,pw=0,dh=1,dw=1"
PIN = EntryId("shapes", SMALL)
ANY = EntryId("any")
MOE = "E=4,N=64,device_name=Some_GPU.json"


def config(block_m=32, **more):
    return {"BLOCK_M": block_m, "BLOCK_N": 64, "num_warps": 4, **more}


def conv_body():
    return {
        "shapes_nhwc": {SMALL: config(16)},
        "shapes": {SMALL: config(32), LARGE: config(64, waves_per_eu=2)},
        "M_LEQ_1024": config(128),
        "M_LEQ_64": config(256),
        "any": config(512),
        "_note": "by hand",
    }


def routing_body():
    shapes = {SMALL: config(), LARGE: config()}
    return {"route_exact_only": True, "shapes": shapes, "any": config()}


def nearest_body(*keys):
    return {str(m): config(m) for m in keys}


def encoded(body):
    return body if isinstance(body, bytes) else (json.dumps(body, indent=4) + "\n").encode()


def table(path, body):
    return Table(parse_name(path), encoded(body))


def nested(family, arch="gfx1100"):
    return f"{arch}/triton/conv/{family}/DEFAULT.json"


def conv_set(arch="gfx1100", **bodies):
    """Three families, one of which routes. A body of None leaves its family out."""
    bodies = {
        "conv_1x1": conv_body(),
        "conv_general": {"any": config()},
        "conv_3x3_nchw": routing_body(),
        **bodies,
    }
    return TableSet(arch, [table(nested(f, arch), b) for f, b in bodies.items() if b is not None])


def single(path, body):
    only = table(path, body)
    return TableSet(only.name.arch, [only])


def save(folder, files):
    for path, body in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(encoded(body))
    return folder


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@dataclass(frozen=True)
class Style:
    """One way to save JSON, with the standard library as the independent writer."""

    indent: int | str | None
    colon: str
    line_end: str
    ending: str
    mark: str
    codec: str

    def dump(self, body):
        comma = ", " if self.indent is None and self.colon.endswith(" ") else ","
        text = json.dumps(body, indent=self.indent, separators=(comma, self.colon)) + self.ending
        return (self.mark + text.replace("\n", self.line_end)).encode(self.codec)


styles = st.builds(
    Style,
    indent=st.sampled_from([4, 2, 1, 0, "\t", None]),
    colon=st.sampled_from([": ", ":", " : "]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    ending=st.sampled_from(["\n", "", "\n\n"]),
    mark=st.sampled_from(["", "\ufeff"]),
    codec=st.sampled_from(["utf-8", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]),
)
values = st.sampled_from([1, 2, 64, 0.5, True, None, ".cg", 'a"}\\,é'])
configs = st.dictionaries(st.sampled_from(["BLOCK_M", "BLOCK_N", "w", "é"]), values, min_size=1)
pin_keys = st.sampled_from([SMALL, LARGE, OTHER, "M=1"])
_unknown = st.sampled_from(["{[", [1, {"any": 2}], {"shapes": {}}, None, 3])


@st.composite
def conv_bodies(draw):
    pins = st.dictionaries(pin_keys, configs)
    optional = {"shapes": pins, "shapes_fp16": pins, "M_LEQ_4": configs, "M_LEQ_512": configs}
    optional |= {"_note": _unknown, "version": _unknown}
    body = draw(st.fixed_dictionaries({"any": configs}, optional=optional))
    return dict(draw(st.permutations(list(body.items()))))
