"""Write data/tensor_types.jsonl: a hash of what the gguf package decodes from random blocks."""

import hashlib

import gguf
import numpy as np
from common import Json, noise_bytes, save

TYPES = "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
ROWS, COLUMNS = 19, 2048


def record(name: str) -> Json:
    kind = gguf.GGMLQuantizationType[name]
    block_columns, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    stored = noise_bytes(name, ROWS * COLUMNS // block_columns * block_bytes)
    with np.errstate(all="ignore"):
        weights = gguf.dequantize(stored.reshape(ROWS, -1), kind)
        # All NaNs count as one value, and so do both zeros.
        weights = np.where(np.isnan(weights), np.float32(np.nan), weights + np.float32(0))
    digest = hashlib.sha256(weights.astype("<f4").tobytes()).hexdigest()
    return {"name": name, "id": kind.value, "size": [ROWS, COLUMNS], "sha256": digest}


if __name__ == "__main__":
    save("tensor_types.jsonl", [record(name) for name in TYPES.split()])
