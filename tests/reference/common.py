"""What the reference scripts share."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForCausalLM

Json = dict[str, Any]


def save(name: str, records: list[Json]) -> None:
    """Write one record a line."""
    lines = (json.dumps(r, ensure_ascii=False, separators=(",", ":")) + "\n" for r in records)
    (Path(__file__).parent / "data" / name).write_text("".join(lines), encoding="utf-8")


def logits(model: str | Path, ids: list[int]) -> list[Json]:
    """What `mica inspect logits` should print, from transformers in float32."""
    network = AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.float32, attn_implementation="eager"
    )
    with torch.no_grad():
        rows = network(torch.tensor([ids])).logits[0]
    return [
        {
            "top": [[int(i), round(float(row[i]), 3)] for i in row.topk(8).indices],
            "lse": round(float(row.logsumexp(0)), 3),
        }
        for row in rows
    ]


def noise_bytes(name: str, count: int) -> NDArray[np.uint8]:
    """The bytes that `Noise::named(name)` draws in tests/suite/support/noise.rs."""
    seed = 0xCBF29CE484222325
    for byte in name.encode():
        seed = (seed ^ byte) * 0x100000001B3 % 2**64
    state = seed + np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
    mixed = (state ^ state >> 30) * 0xBF58476D1CE4E5B9
    return ((mixed ^ mixed >> 27) * 0x94D049BB133111EB >> 56).astype(np.uint8)


def noise_values(name: str, count: int, centre: float, spread: float) -> NDArray[np.float32]:
    return centre + spread * (noise_bytes(name, count).astype(np.float32) - 127.5) / 128
