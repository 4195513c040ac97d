"""What attention and a language model's loss need of a batch in which documents share rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, overload

from . import _native
from ._dtypes import Array, as_array
from ._errors import UsageError

#: The label that torch's cross-entropy, and so transformers, leaves out.
_IGNORED = -100


@overload
def cu_seqlens(segment_ids: Array) -> Array: ...
@overload
def cu_seqlens(segment_ids: object) -> Any: ...
def cu_seqlens(segment_ids: Any) -> Any:
    """The cumulative lengths that variable-length attention takes, as i32.

    With a batch's rows laid end to end, these are the places where segments begin, and then the
    number of tokens. A row's filler counts as a segment, so that every token is in one. A torch
    tensor gives a tensor on its device, and anything else gives an array.
    """
    ends = _native.cu_seqlens(as_array(segment_ids))
    if not hasattr(segment_ids, "detach"):
        return ends
    import torch

    return torch.from_numpy(ends).to(segment_ids.device)


def causal_lm_inputs(batch: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments with which a causal model of transformers keeps a batch's documents apart.

    Use it as `model(**causal_lm_inputs(batch)).loss`, on tensors from `packed` or from `windows`
    with boundaries. The labels are the batch's `labels`, not shifted, or else its `input_ids`.
    Those of a row's filler and of each segment's first token become -100, since the model would
    predict them from the document before. The batch is not changed, and its other columns are
    left out.

    Some models, such as BLOOM, mix documents all the same. docs/packing.md shows how to check one.
    """
    for name in "input_ids", "position_ids", "segment_ids":
        if not hasattr(batch.get(name), "masked_fill"):
            raise UsageError(
                f"the batch has no tensor {name!r}; take it from a rowmap.torch.Loader over "
                "packed(...) or windows(..., boundaries=True), with the tokens renamed to input_ids"
            )
    tokens, positions = batch["input_ids"].long(), batch["position_ids"]
    ends = cu_seqlens(batch["segment_ids"])
    longest = int(ends.diff().max())
    return {
        "input_ids": tokens,
        "labels": batch.get("labels", tokens).long().masked_fill(positions == 0, _IGNORED),
        # The model finds documents in the positions only if it has no cache and no attention_mask.
        "position_ids": positions,
        "use_cache": False,
        # FlashAttention looks at the positions only in a batch of one row.
        "cu_seq_lens_q": ends,
        "cu_seq_lens_k": ends,
        "max_length_q": longest,
        "max_length_k": longest,
    }
