"""Time one engine on a language model with bound caches: generation.py ENGINE FOLDER THREADS.

The folder is one that ONNX Runtime GenAI's model builder has written. Prints one JSON object.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from peers import Array
from streams import empty_caches, open_session

PROMPT, CONTEXT, STEPS = 256, 1024, 64
# Takes a prompt, and then gives one token after another.
Generate = Callable[[list[int]], Iterator[int]]


def replies(module: Any, session: Any, folder: Path, prompts: list[list[int]]) -> Iterator[Array]:
    """Greedy decoding: each step gives a token for each prompt. Short prompts are padded."""
    binding, rows = session.io_binding(), np.arange(len(prompts))
    binding.bind_output("logits")
    for name, empty in empty_caches(folder / "model.onnx", len(rows), CONTEXT + STEPS).items():
        cache = module.OrtValue.ortvalue_from_numpy(empty)
        binding.bind_ortvalue_input(name, cache)
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), cache)
    lengths = np.array([len(prompt) for prompt in prompts])
    ids = np.array([prompt + [0] * (max(lengths) - len(prompt)) for prompt in prompts])
    last = lengths - 1
    while True:
        mask = np.greater.outer(lengths, np.arange(max(lengths))).astype(np.int64)
        binding.bind_cpu_input("input_ids", ids)
        binding.bind_cpu_input("attention_mask", mask)
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        tokens = binding.get_outputs()[0].numpy()[rows, last].argmax(-1)
        yield tokens
        ids, lengths, last = tokens.reshape(-1, 1), lengths + 1, np.zeros_like(last)


def bound(name: str, folder: Path, threads: int) -> Generate:
    module, session = open_session(name, folder / "model.onnx", threads)
    return lambda prompt: (int(it[0]) for it in replies(module, session, folder, [prompt]))


def genai(folder: Path, threads: int) -> Generate:
    import onnxruntime_genai as og

    config = og.Config(str(folder))
    session_options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": session_options}}))
    model = og.Model(config)

    def generate(prompt: list[int]) -> Iterator[int]:
        settings = og.GeneratorParams(model)
        settings.set_search_options(min_length=CONTEXT + STEPS, max_length=CONTEXT + STEPS)
        generator = og.Generator(model, settings)
        generator.append_tokens(prompt)
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return generate


def milliseconds(tokens: Iterator[int]) -> float:
    started = time.perf_counter()
    next(tokens)
    return (time.perf_counter() - started) * 1e3


def measure(name: str, folder: Path, threads: int) -> dict[str, float]:
    generate = genai(folder, threads) if name == "genai" else bound(name, folder, threads)
    text = np.random.default_rng(0).integers(100, 20000, CONTEXT).tolist()
    long = generate(text)
    next(long)
    return {
        "decode_ms": statistics.median(milliseconds(long) for _ in range(STEPS - 1)),
        "prompt_ms": statistics.median(milliseconds(generate(text[:PROMPT])) for _ in range(5)),
    }


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))))
