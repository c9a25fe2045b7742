"""Write data/real.jsonl: token ids and logits of published models. It needs 12 GB of memory."""

from common import Json, logits, save
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "ibm-granite/granite-3.1-1b-a400m-instruct",
    "ibm-granite/granite-3.3-2b-instruct",
]
TEXTS = [
    "",
    "In 2023 she didn't, and WE'LL pay $1,234,567.89   7 times.",
    "a  b   c    \n\n\n\t\td \r\n",
    "def f(x):\n    return {'k': x ** 2}  # 3.14e-10\n",
    "naïve café, cafe\u0301, 火山の水, Привет, مرحبا, 👩‍👩‍👧 ½",
    "<think>so</think><response>yes</response>",
    "<|start_of_role|>user<|end_of_role|> hi<|end_of_text|>\n<|im_start|>user\nhi<|im_end|>",
]
# Longer than one page of the key-value cache.
PASSAGE = (
    "Granite is a coarse igneous rock, made mostly of quartz, feldspar and mica. It forms when "
    "magma cools slowly, about 10 kilometres below the surface of the"
)


def record(model: str) -> Json:
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))

    def encode(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False).ids

    ids = encode(PASSAGE)
    texts = [[text, encode(text)] for text in TEXTS]
    return {"name": model, "texts": texts, "ids": ids, "logits": logits(model, ids)}


if __name__ == "__main__":
    save("real.jsonl", [record(model) for model in MODELS])
