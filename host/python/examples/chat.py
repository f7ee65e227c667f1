"""Streams a language model's reply: chat.py FOLDER "QUESTION".

The folder is one that ONNX Runtime GenAI's model builder has written.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tenon
from transformers import AutoTokenizer, TextStreamer

LONGEST_REPLY = 256


def generate(folder: Path, prompt: list[int]) -> Iterator[int]:
    """Gives the likeliest next token, again and again."""
    config = json.loads((folder / "genai_config.json").read_text())["model"]
    heads, size = config["decoder"]["num_key_value_heads"], config["decoder"]["head_size"]
    session = tenon.InferenceSession(folder / "model.onnx")
    binding = session.io_binding()
    binding.bind_output("logits")
    for port in session.get_inputs():
        if port.name.startswith("past_key_values"):
            # A past and its present share one buffer, so each step writes only its own rows.
            empty = np.zeros((1, heads, len(prompt) + LONGEST_REPLY, size), np.float32)
            cache = tenon.OrtValue.ortvalue_from_numpy(empty)
            binding.bind_ortvalue_input(port.name, cache)
            binding.bind_ortvalue_output(port.name.replace("past_key_values", "present"), cache)

    new = prompt
    for length in range(len(prompt), len(prompt) + LONGEST_REPLY):
        binding.bind_cpu_input("input_ids", np.array([new]))
        binding.bind_cpu_input("attention_mask", np.ones((1, length), np.int64))
        session.run_with_iobinding(binding)
        new = [int(binding.get_outputs()[0].numpy()[0, -1].argmax())]
        if new[0] in np.ravel(config["eos_token_id"]):
            return
        yield new[0]


def main(folder: str, question: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    messages = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    streamer = TextStreamer(tokenizer)
    for token in generate(Path(folder), prompt):
        streamer.put(np.array([token]))
    streamer.end()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
