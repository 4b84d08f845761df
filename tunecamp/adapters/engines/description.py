"""Tells an engine's maintainers what was measured, since a table's name holds only part of it."""

from collections.abc import Iterator, Mapping, Sequence

from tunecamp.jobs import Case

_MOE_CALL = (
    "A call is the layer's two GEMMs, launched by the engine's own code. Sorting the tokens, the "
    "activation, quantisation and the final sum are not timed, so a whole layer gains less."
)
_ROUTING = (
    "Tokens go to random experts, and each call reads other experts than the last. An entry must "
    "gain at its own batch size. It must not lose at either end of the sizes that it serves, nor "
    "when a few experts get most of the tokens."
)


def describe(cases: Sequence[Case]) -> Iterator[str]:
    """Yields a few sentences on the MoE layer of these cases, and on their dense layers."""
    if moe := next((case for case in cases if "E" in case.shape), None):
        yield from (_layer(moe.shape, moe.dtype), _MOE_CALL, _ROUTING)
    if any("E" not in case.shape for case in cases):
        yield "A call of a dense layer is one block-FP8 GEMM, without quantising its input."


def _layer(sizes: Mapping[str, int], dtype: str) -> str:
    text = (
        f"One GPU's share of the MoE layer has E={sizes['E']} experts of size N={sizes['N']}, in "
        f"{dtype}. The hidden size is {sizes['K']}, and top_k is {sizes['top_k']}."
    )
    if "shared" in sizes:
        text += f" Fused shared experts make up {sizes['shared']} of E and of top_k."
    if "ep" in sizes:
        text += f" The experts are divided among {sizes['ep']} GPUs."
    return text
