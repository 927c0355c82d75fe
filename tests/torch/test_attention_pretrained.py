"""No head of a real model is hard. The conformance suite holds the kernels to the same bounds."""

import os
from unittest import mock

import pytest

from tests.support.attention_bounds import hard_heads
from tests.support.process import ROOT
from tests.support.pytorch import torch
from tests.torch.test_attention_function import THEIRS

transformers = pytest.importorskip("transformers")


@pytest.mark.skipif(bool(os.environ.get("HF_HUB_OFFLINE")), reason="HF_HUB_OFFLINE is set")
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2"])
def test_no_head_is_hard(name):
    model, calls = transformers.AutoModel.from_pretrained(name, dtype=torch.float32), []
    text = " ".join((ROOT / "LICENSE").read_text().split())
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, truncation=True, max_length=256).input_ids

    def recording(*inputs, **options):
        calls.append((*inputs, THEIRS(*inputs, **options)))
        return calls[-1][-1]

    with mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", recording):
        states = model(torch.tensor([tokens])).last_hidden_state
    logits = states[0, :-1] @ model.get_input_embeddings().weight.T
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(tokens[1:]))
    assert len(calls) == 6
    for tensors in calls:
        arrays = (x[0].detach().numpy() for x in (*tensors, *torch.autograd.grad(loss, tensors, retain_graph=True)))
        q, k, v, out, dq, dk, dv, grad = arrays
        assert not any(x.any() for x in hard_heads((q, k, v, grad), (out, dq, dk, dv), q.shape[-1] ** -0.5))
