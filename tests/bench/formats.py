#!/usr/bin/env python3
"""Time decode in every weight format, and print a Markdown table (needs numpy, and a gguf with MXFP4).

Each file has enough layers of Granite 2B's shape to be of one size, with random weights. It takes
turns with Q4_0's, so that a busy machine slows both alike. Figures are medians over the rounds.
"""

import argparse
import json
import math
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import numpy as np

WIDTH, HIDDEN, HEADS, KV_WIDTH, VOCABULARY = 2048, 8192, 32, 512, 8192
# Where each format's f16 scales lie in its block. The first format is the yardstick.
HALVES = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "IQ4_NL": [0],
    "IQ4_XS": [0],
    "MXFP4": [],
    "F16": [0],
    "BF16": [0],
}
MATRICES = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (KV_WIDTH, WIDTH),
    "attn_v": (KV_WIDTH, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_gate": (HIDDEN, WIDTH),
    "ffn_up": (HIDDEN, WIDTH),
    "ffn_down": (WIDTH, HIDDEN),
}


def random_rows(name: str, rows: int, columns: int) -> np.ndarray:
    """Random bytes, but for scales that are small enough to keep the activations finite."""
    weights, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    shape = (rows * columns // weights, size)
    blocks = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    for at in HALVES[name]:
        blocks[:, at + 1] = blocks[:, at + 1] & 0x80 | (0x3A if name == "BF16" else 0x08)
    if name == "MXFP4":
        blocks[:, 0] = 118
    return blocks.reshape(rows, -1)


def write(path: Path, name: str, megabytes: int) -> None:
    file = gguf.GGUFWriter(path, "llama")
    file.add_context_length(4096)
    file.add_embedding_length(WIDTH)
    file.add_feed_forward_length(HIDDEN)
    file.add_head_count(HEADS)
    file.add_head_count_kv(HEADS * KV_WIDTH // WIDTH)
    file.add_layer_norm_rms_eps(1e-5)
    file.add_vocab_size(VOCABULARY)
    file.add_tokenizer_model("none")
    kind, ones = gguf.GGMLQuantizationType[name], np.ones(WIDTH, np.float32)
    file.add_tensor("token_embd.weight", random_rows(name, VOCABULARY, WIDTH), raw_dtype=kind)
    file.add_tensor("output_norm.weight", ones)
    matrices = {matrix: random_rows(name, *shape) for matrix, shape in MATRICES.items()}
    layers = math.ceil(1e6 * megabytes / sum(rows.nbytes for rows in matrices.values()))
    file.add_block_count(layers)
    for layer in range(layers):
        for norm in ["attn_norm", "ffn_norm"]:
            file.add_tensor(f"blk.{layer}.{norm}.weight", ones)
        for matrix, rows in matrices.items():
            file.add_tensor(f"blk.{layer}.{matrix}.weight", rows, raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def bench(args: argparse.Namespace, model: Path, instructions: str, *options: str) -> Any:
    command = [args.mica, "bench", "-m", model, "-p", "0", "-n", "1", "-r", "61", *options]
    settings = {"MICA_SIMD": instructions, "XDG_CACHE_HOME": str(model.parent)}
    command += ["--output", "json", *args.options]
    return json.loads(subprocess.check_output(command, env=os.environ | settings))


def gigabytes(args: argparse.Namespace, model: Path) -> float:
    """What a token reads. For the K formats it is more than the file holds."""
    steps = bench(args, model, "", "--steps")["decode_steps"][-1]
    return steps["gb_per_s"] * steps["ms"] / 1000


def compare(args: argparse.Namespace, sizes: dict[Path, float], simd: str) -> str:
    """The last model's rate, and its share of the first one's."""
    rounds = [
        [size * bench(args, model, simd)["decode_tps"] for model, size in sizes.items()]
        for _ in range(args.rounds)
    ]
    share = median(rates[-1] / rates[0] for rates in rounds)
    return f"{median(rates[-1] for rates in rounds):.1f} | {share:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mica")
    parser.add_argument("options", nargs="*", help="for mica, after --")
    parser.add_argument("--simd", nargs="+", default=[""], help="a column for each MICA_SIMD")
    parser.add_argument("--megabytes", type=int, default=400, help="far more than caches hold")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_intermixed_args()

    print("| Format |", *(f"{simd} GB/s | Of Q4_0's |" for simd in args.simd))
    print("|---|" + "---:|---:|" * len(args.simd))
    with ExitStack() as kept:
        yardstick: dict[Path, float] = {}
        for name in HALVES:
            with ExitStack() as passing:
                folder = (passing if yardstick else kept).enter_context(TemporaryDirectory())
                model = Path(folder, f"{name}.gguf")
                write(model, name, args.megabytes)
                sizes = yardstick | {model: gigabytes(args, model)}
                yardstick = yardstick or sizes
                print(
                    f"| {name} |", *(compare(args, sizes, simd) for simd in args.simd), flush=True
                )


if __name__ == "__main__":
    main()
