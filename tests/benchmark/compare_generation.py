"""Compare Tenon with ONNX Runtime GenAI on a 4-bit language model, and check what it writes.

The engines take turns for several rounds, each in its own process, and each one's best median
counts. The exit status is 1 if a check fails.
"""

import argparse
import itertools
import sys
import timeit
from pathlib import Path

import numpy as np
import onnx
import torch
from benchmark import HERE, figures_of, least, output_of, print_headings, print_row
from generation import CONTEXT, PROMPT, replies
from streams import empty_caches, open_session
from transformers import AutoTokenizer

ENGINES = ["genai", "tenon"]
MODELS = ["decode_f32", "decode_int4"]
PAGES = HERE.parent.parent / "docs/architecture.md"
PROMPTS = [
    "A compiler is",
    "Once upon a time, in a village at the foot of a high mountain, there lived",
    "The three primary colours of light are",
]


def bandwidth(threads: int) -> float:
    """The most bytes a second that a product with a matrix of 1 GiB reads."""
    torch.set_num_threads(threads)
    matrix, vector = torch.ones(1 << 16, 1 << 12), torch.ones(1 << 12)
    return matrix.nbytes / min(timeit.repeat(lambda: matrix @ vector, number=1, repeat=20))


def bytes_per_token(model: Path) -> int:
    """The weights of the products, and the part of the caches that is in use."""
    graph = onnx.load(model).graph
    read = {name for node in graph.node if "MatMul" in node.op_type for name in node.input}
    weights = sum(len(it.raw_data) for it in graph.initializer if it.name in read)
    return weights + sum(it.nbytes for it in empty_caches(model, 1, CONTEXT).values())


def compare_speed(folder: Path, threads: int, count: int) -> None:
    command = [sys.executable, HERE / "generation.py"]
    rounds = [[figures_of(*command, it, folder, threads) for it in ENGINES] for _ in range(count)]
    columns = [list(column) for column in zip(*rounds, strict=True)]
    print_headings([*ENGINES, "Ratio"], "Work")
    titles = {"prompt_ms": f"A prompt of {PROMPT}", "decode_ms": f"A token after {CONTEXT:,}"}
    for key, title in titles.items():
        theirs, ours = (least(column, key) for column in columns)
        print_row([title, *(f"{it:.2f}" for it in (theirs, ours, theirs / ours))])
    most, read = bandwidth(threads), bytes_per_token(folder / "model.onnx")
    shares = (f"{read / least(column, 'decode_ms') * 1e3 / most:.0%}" for column in columns)
    print_row([f"Its {read / 1e6:.0f} MB, as a share of {most / 1e9:.0f} GB/s", *shares, ""])


def greedy(name: str, folder: Path, prompts: list[list[int]], threads: int) -> list[list[int]]:
    steps = replies(*open_session(name, folder / "model.onnx", threads), folder, prompts)
    tokens: list[list[int]] = np.array(list(itertools.islice(steps, 100))).T.tolist()
    return tokens


def perplexity(name: str, model: Path, text: list[int], threads: int) -> float:
    _, session = open_session(name, model, threads)
    ids = np.array([text])
    feed = empty_caches(model, 1, 0) | {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    logits = torch.from_numpy(session.run(["logits"], feed)[0][0, :-1])
    return float(torch.nn.functional.cross_entropy(logits, torch.tensor(text[1:])).exp())


def check_text(f32: Path, int4: Path, threads: int) -> dict[str, bool]:
    """Claims, and whether each holds."""
    encode = AutoTokenizer.from_pretrained(f32).encode
    prompts, text = [encode(it) for it in PROMPTS], encode(PAGES.read_text())[:2048]
    alone = {it: [greedy("tenon", it, [one], threads)[0] for one in prompts] for it in (f32, int4)}
    expected = [greedy("onnxruntime", f32, [one], threads)[0] for one in prompts]
    theirs, ours = (
        perplexity(it, int4 / "model.onnx", text, threads) for it in ("onnxruntime", "tenon")
    )
    return {
        "In f32, 100 greedy tokens are ONNX Runtime's": alone[f32] == expected,
        f"In 4 bits, a perplexity of {ours:.2f} is within 1% of ONNX Runtime's {theirs:.2f}": (
            abs(ours / theirs - 1) <= 0.01
        ),
    } | {
        f"{it.name} replies to a batch as to each prompt alone": (
            greedy("tenon", it, prompts, threads) == alone[it]
        )
        for it in alone
    }


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark-generation", description=__doc__)
    parser.add_argument("--models", type=Path, required=True, help="missing ones are made here")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if min(options.threads, options.rounds) <= 0:
        parser.error("threads and rounds must be above zero")
    if missing := [name for name in MODELS if not (options.models / name).exists()]:
        output_of(sys.executable, HERE / "make_stream_models.py", options.models, *missing)

    f32, int4 = (options.models / name for name in MODELS)
    compare_speed(int4, options.threads, options.rounds)
    claims = check_text(f32, int4, options.threads)
    for claim, holds in claims.items():
        print(f"{claim}: {'yes' if holds else 'NO'}")
    sys.exit(not all(claims.values()))


if __name__ == "__main__":
    main()
