"""Write data/families.jsonl: the logits of a tiny random model of each family, in each container.

    python families.py LLAMA_CPP_CHECKOUT

A record holds no weights, only each tensor's name, shape and range: the tests draw the same numbers.
Names and layouts are those that transformers saves, and that llama.cpp's converter makes of them.
"""

import json
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import Json, logits, noise_bytes, noise_values, save
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

Weights = dict[str, NDArray[np.float32]]

IDS = [(37 * i * i + 11 * i + 5) % 83 for i in range(20)]
COMMON = {
    "vocab_size": 83,
    "num_hidden_layers": 2,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 0.01,
    "rope_theta": 500.0,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GRANITE = {
    "embedding_multiplier": 6.0,
    "attention_multiplier": 0.125,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
    "tie_word_embeddings": True,
}
EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 3, "intermediate_size": 64}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = {**YARN, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
GPT_OSS = {
    **EXPERTS,
    "head_dim": 32,
    "sliding_window": 5,
    "rope_scaling": {**YARN, "beta_fast": 4.0, "beta_slow": 1.0, "truncate": False},
}
CASES: dict[str, tuple[str, Json]] = {
    "llama": (
        "llama",
        {
            "attention_bias": True,
            "mlp_bias": True,
            "rope_scaling": {"type": "linear", "factor": 2.0},
        },
    ),
    "llama3": ("llama", {"rope_scaling": LLAMA3, "tie_word_embeddings": True}),
    "mistral": ("mistral", {"head_dim": 32, "sliding_window": 5}),
    "granite": ("granite", GRANITE),
    "granite-moe": ("granitemoe", {**GRANITE, **EXPERTS}),
    "qwen2": (
        "qwen2",
        {
            "rope_scaling": YARN,
            "use_sliding_window": True,
            "sliding_window": 5,
            "max_window_layers": 1,
        },
    ),
    "qwen3": (
        "qwen3",
        {"head_dim": 48, "rope_parameters": {"rope_type": "default", "rope_theta": 500.0}},
    ),
    "qwen3-moe": (
        "qwen3_moe",
        {
            "head_dim": 32,
            "num_experts": 5,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 64,
            "norm_topk_prob": True,
        },
    ),
    "gpt-oss": ("gpt_oss", GPT_OSS),
}


def draw(name: str, shape: list[int]) -> tuple[Json, NDArray[np.float32]]:
    """A tensor's description and its values, which are large enough for each term to matter."""
    centre, spread = 0.0, 0.25
    if "norm" in name:
        centre, spread = 1.0, 0.5
    elif "sinks" in name:
        centre, spread = 3.0, 2.0
    elif name.endswith(("gate_up_proj_bias", "gate_exps.bias", "up_exps.bias")):
        spread = 8.0  # past gpt-oss's clamp
    elif "bias" in name:
        spread = 1.0
    values = noise_values(name, math.prod(shape), centre, spread).reshape(shape)
    return {"name": name, "shape": shape, "range": [centre, spread]}, values


class Case:
    def __init__(self, folder: Path, model_type: str, settings: Json) -> None:
        self.folder = folder
        config = AutoConfig.for_model(model_type, **json.loads(json.dumps(settings)))
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        self.shapes = {k: list(v.shape) for k, v in load_file(folder / "model.safetensors").items()}
        saved = json.loads((folder / "config.json").read_text())
        self.config = {
            "architectures": saved["architectures"],
            "model_type": model_type,
            **settings,
        }
        (folder / "config.json").write_text(json.dumps(self.config))

    def write(self, weights: Weights) -> None:
        arrays = {name: np.ascontiguousarray(values) for name, values in weights.items()}
        save_file(arrays, self.folder / "model.safetensors", {"format": "pt"})

    def record(self, name: str, settings: Json, tensors: list[Json], weights: Weights) -> Json:
        self.write(weights)
        result = {"ids": IDS, "logits": logits(self.folder, IDS)}
        return {"name": name, "settings": settings, "tensors": tensors, **result}

    def safetensors(self, name: str, mxfp4: bool = False) -> Json:
        tensors, weights = [], {}
        for tensor, shape in self.shapes.items():
            if mxfp4 and len(shape) == 3:
                grid = [shape[0], shape[2], shape[1] // 32]
                parts = {"_blocks": ([*grid, 16], 0, 256), "_scales": (grid, 122, 3)}
                stored = []
                for ending, (size, least, choices) in parts.items():
                    drawn = noise_bytes(tensor + ending, math.prod(size)).astype(int)
                    stored.append(torch.tensor(least + drawn % choices).byte().reshape(size))
                    tensors.append(
                        {"name": tensor + ending, "shape": size, "bytes": [least, choices]}
                    )
                weights[tensor] = convert_moe_packed_tensors(*stored).float().numpy()
            else:
                description, weights[tensor] = draw(tensor, shape)
                tensors.append(description)
        return self.record(name, self.config, tensors, weights)

    def gguf(self, name: str) -> Json:
        """Converts weights that are their own indices, to learn where the converter puts each."""
        import gguf
        from conversion import get_model_class

        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])

        def split(flat: NDArray[np.float32]) -> Weights:
            parts = zip(self.shapes.items(), np.split(flat, ends[:-1]), strict=True)
            return {tensor: part.reshape(shape) for (tensor, shape), part in parts}

        self.write(split(np.arange(ends[-1], dtype=np.float32)))
        path = self.folder / "model.gguf"
        kind = get_model_class(self.config["architectures"][0])
        converter = kind(self.folder, gguf.LlamaFileType.ALL_F32, path, eager=True)
        converter.set_vocab = lambda: None
        converter.write()

        reader = gguf.GGUFReader(path)
        architecture = reader.fields["general.architecture"].contents()
        wanted = ("general.architecture", f"{architecture}.")
        metadata = {k: v.contents() for k, v in reader.fields.items() if k.startswith(wanted)}
        tensors, flat = [], np.full(ends[-1], np.nan, np.float32)
        for tensor in reader.tensors:
            shape = list(tensor.data.shape)
            if tensor.name == "rope_freqs.weight":
                tensors.append(
                    {"name": tensor.name, "shape": shape, "values": tensor.data.tolist()}
                )
            else:
                description, flat[tensor.data.astype(int)] = draw(tensor.name, shape)
                tensors.append(description)
        assert not np.isnan(flat).any()
        return self.record(f"{name}.gguf", metadata, tensors, split(flat))


def records(name: str, model_type: str, settings: Json) -> list[Json]:
    with tempfile.TemporaryDirectory() as folder:
        case = Case(Path(folder), model_type, settings)
        found = [case.safetensors(name)]
        if model_type == "gpt_oss":
            found.append(case.safetensors(f"{name}-mxfp4", mxfp4=True))
        elif "sliding_window" in settings:
            # The converter drops the window of these families.
            case = Case(Path(folder), model_type, {**settings, "sliding_window": None})
        return [*found, case.gguf(name)]


if __name__ == "__main__":
    sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
    cases = (
        records(name, kind, {**COMMON, **settings}) for name, (kind, settings) in CASES.items()
    )
    save("families.jsonl", [record for case in cases for record in case])
