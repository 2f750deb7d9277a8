"""A training job's trace with stacks: a Transformers Llama, its backward pass and its optimizer."""

from dataclasses import replace

import numpy as np

from gputop.model.stacks import Frame, Operator, Site, StackTableBuilder
from gputop.model.trace import EventKind
from tests.support.traces import EPOCH, trace

PACKAGES = "/home/ml/.venv/lib/python3.12/site-packages"
STEPS, LAYERS = 4, 2
LOSS_TEXT = 'loss = model(input_ids=batch["input_ids"], labels=batch["labels"]).loss'
GEMM, GEMM_BACKWARD = "ampere_tf32_gemm_64_tn", "ampere_tf32_gemm_128_nt"


def _user(function, line, text):
    return (Frame(function, "/home/ml/train.py", line, text=text),)


def _llama(function, line, text):
    file = f"{PACKAGES}/transformers/models/llama/modeling_llama.py"
    return (Frame(function, file, line, text=text),)


def _torch(function, file, line):
    return (Frame(function, f"{PACKAGES}/torch/{file}", line),)


def _call(module):
    file = f"{PACKAGES}/torch/nn/modules/module.py"
    return Frame("_wrapped_call_impl", file, 1775), Frame("_call_impl", file, 1786, module)


# These stacks have the outermost frame first.
_MAIN = _user("<module>", 58, "main()")
_MODEL = _MAIN + _user("main", 41, LOSS_TEXT) + _call("LlamaForCausalLM")
_LAYER = (
    _MODEL
    + _llama("LlamaForCausalLM.forward", 459, "outputs = self.model(")
    + _call("LlamaModel")
    + _llama("LlamaModel.forward", 395, "hidden_states = decoder_layer(")
    + _call("LlamaDecoderLayer")
)
_LINEAR = _call("Linear") + _torch("Linear.forward", "nn/modules/linear.py", 134)
_DOWN_TEXT = "down_proj = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))"


def _in_layer(line, module, text, inner_line, inner_text):
    outer = _llama("LlamaDecoderLayer.forward", line, text) + _call(module)
    return _LAYER + outer + _llama(f"{module}.forward", inner_line, inner_text)


def _attention(line, text):
    return _in_layer(294, "LlamaAttention", "hidden_states, _ = self.self_attn(", line, text)


_MLP = _in_layer(309, "LlamaMLP", "hidden_states = self.mlp(hidden_states)", 176, _DOWN_TEXT)
_NORM = _in_layer(292, "LlamaRMSNorm", "x = self.input_layernorm(x)", 64, "variance = x.pow(2)")
_QUERY = _attention(236, "query_states = self.q_proj(hidden_states)") + _LINEAR
_ATTEND = _attention(253, "attn_output, attn_weights = attention_interface(")
_HEAD = _MODEL + _llama("LlamaForCausalLM.forward", 473, "logits = self.lm_head(x)") + _LINEAR
_OPTIMIZER = _MAIN + _user("main", 44, "optimizer.step()") + _torch("step", "optim/adam.py", 247)
_COPY = _MAIN + _user("main", 40, "batch = batch.to(device)")
_LOADER = (
    _MAIN
    + _user("main", 39, "for batch in loader:")
    + _torch("_BaseDataLoaderIter.__next__", "utils/data/dataloader.py", 732)
    + _user("Corpus.__getitem__", 17, "return tokenizer(self.texts[index])")
)


def _mm(columns):
    shapes = (8192, 1024), (1024, columns)
    return Operator("aten::mm", shapes, "float32", 2.0 * 8192 * 1024 * columns)


# A kernel, its microseconds, its stack and its operator. The backward pass takes twice as long.
_LAYER_WORK = [
    ("pow_tensor_scalar_kernel", 20, _NORM, Operator("aten::pow", ((8192, 1024),), "float32")),
    (GEMM, 400, _QUERY, _mm(1024)),
    ("fmha_cutlass_f32_aligned_64x64", 500, _ATTEND, Operator("aten::_efficient_attention")),
    (GEMM, 1000, _MLP + _LINEAR, _mm(2816)),
    ("silu_kernel", 80, _MLP, Operator("aten::silu", ((8192, 2816),), "float32")),
]
_FORWARD = [*_LAYER_WORK * LAYERS, (GEMM, 1500, _HEAD, _mm(4096))]


def llama_training(load_us=6000, **info):
    """Return the trace. Each step has 18 ms of GPU work, after `load_us` of loading on the host."""
    stacks, events, now_us = StackTableBuilder(), [], 0

    def add(name, length_us, frames=(), operator=None, is_backward=False, **columns):
        nonlocal now_us
        site_id = stacks.add(Site(frames[::-1], operator, is_backward))
        # The correlation id carries the site through `trace`, which sorts the events.
        events.append((name, now_us * 1000, length_us * 1000, columns | {"correlation": site_id}))
        now_us += length_us

    for _ in range(STEPS):
        if load_us:
            on_host = {"kind": EventKind.RANGE, "stream": 711}
            events.append(("enumerate(DataLoader)", now_us * 1000, load_us * 1000, on_host))
        for _ in range(load_us // 2000):
            add(
                "train.py:17 in Corpus.__getitem__", 2000, _LOADER, kind=EventKind.FRAME, stream=711
            )
        copy = Operator("aten::copy_")
        add("Memcpy HtoD (Pinned -> Device)", 10, _COPY, copy, kind=EventKind.COPY, bytes=65536)
        for work in _FORWARD:
            add(*work)
        for name, length_us, frames, operator in reversed(_FORWARD):
            add(
                GEMM_BACKWARD if name == GEMM else f"{name}_grad",
                2 * length_us,
                frames,
                operator,
                True,
            )
        add("ncclDevKernel_AllReduce_Sum_f32", 290)
        add("multi_tensor_apply_kernel", 1200, _OPTIMIZER, Operator("aten::_fused_adamw_"))

    def with_stacks(part):
        columns = {"stack": part.correlation, "correlation": np.zeros_like(part.correlation)}
        return replace(part, **columns, stacks=stacks.build())

    window = {
        "end_ns": EPOCH + now_us * 1000,
        "cupti_version": 130000,
        "command": "python train.py",
    }
    plain = trace(events, **window | info)
    return replace(with_stacks(plain), host=with_stacks(plain.host) if plain.host else None)
