"""Fetch or export the model of each stream: make_stream_models.py FOLDER NAME ..."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers
from published_models import OCR, VOICE, copy_from_hub, copy_from_package

MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# PyTorch comes first, since it needs a newer C++ library than the one that GenAI would load.
BUILDER = (
    "import runpy, torch; runpy.run_module('onnxruntime_genai.models.builder', {}, '__main__')"
)


class Decoder(torch.nn.Module):
    """A language model that takes and gives the keys and the values of each layer."""

    def __init__(self, repo: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32)

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor
    ) -> list[torch.Tensor]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        outputs = [self.model(ids, mask, positions, past_key_values=cache, use_cache=True).logits]
        for layer in cache.layers:
            outputs += [layer.keys, layer.values]
        return outputs


def export_decoder(repo: str, path: Path) -> None:
    """With standard operators, and the names that Hugging Face's own exports have."""
    decoder = Decoder(repo).eval()
    config, batch, cached, new = decoder.model.config, 2, 5, 3
    layers = range(config.num_hidden_layers)
    caches = [f"{layer}.{part}" for layer in layers for part in ("key", "value")]
    past = [torch.zeros(batch, config.num_key_value_heads, cached, config.head_dim) for _ in caches]
    ids, mask = (torch.ones(batch, size, dtype=torch.int64) for size in (new, cached + new))
    positions = torch.arange(cached, cached + new).repeat(batch, 1)
    tokens, total = {0: "batch", 1: "new"}, {0: "batch", 1: "total"}
    torch.onnx.export(
        decoder,
        (ids, mask, positions, *past),
        path,
        input_names=["input_ids", "attention_mask", "position_ids"]
        + [f"past_key_values.{cache}" for cache in caches],
        output_names=["logits"] + [f"present.{cache}" for cache in caches],
        dynamic_shapes=(tokens, total, tokens, tuple({0: "batch", 2: "past"} for _ in caches)),
        verbose=False,
    )


def build_decoder(repo: str, precision: str, path: Path) -> None:
    """With ONNX Runtime's own operators, by GenAI's model builder."""
    with tempfile.TemporaryDirectory() as downloads:
        flags = [f"--model_name={repo}", f"--precision={precision}", "--execution_provider=cpu"]
        flags += [f"--output={path.parent}", f"--cache_dir={downloads}"]
        command = [sys.executable, "-c", BUILDER, *flags, "--extra_options=hf_token=false"]
        subprocess.run(command, check=True)


MAKERS: dict[str, Callable[[Path], None]] = {
    "queries": partial(copy_from_hub, MINILM, "onnx/model.onnx"),
    "batches_int8": partial(copy_from_hub, MINILM, "onnx/model_quantized.onnx"),
    "text_lines": partial(copy_from_package, OCR, "ch_PP-OCRv4_rec_infer.onnx"),
    "speech": partial(copy_from_hub, *VOICE),
    "decode_plain": partial(export_decoder, SMOLLM),
    "decode_f32": partial(build_decoder, SMOLLM, "fp32"),
    "decode_int4": partial(build_decoder, SMOLLM, "int4"),
}

if __name__ == "__main__":
    if len(sys.argv) < 3 or not MAKERS.keys() >= set(sys.argv[2:]):
        sys.exit(f"{__doc__}\nNames: {' '.join(MAKERS)}")
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:]:
        # A model's folder appears only when it is whole.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, name)
            draft.mkdir()
            MAKERS[name](draft / "model.onnx")
            draft.rename(folder / name)
