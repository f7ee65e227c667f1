"""Uses published libraries as their manuals do. It knows nothing of Tenon.

Usage: programs.py NAME MODELS_FOLDER OUT.json. Each program gives the results that must be equal on
every runtime, and the numbers that must be close.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
SENTENCES = [
    "A mortise takes a tenon.",
    "The joint holds without glue, and it has done so for several thousand years.",
    "Hello",
]


def optimum(models):
    """Text generation with a cache, with and without bound outputs, and in a padded batch."""
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    name, folder = "distilbert/distilgpt2", models / "distilgpt2"
    if not folder.exists():
        ORTModelForCausalLM.from_pretrained(name, export=True).save_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    texts, logits = [], []
    for is_bound, prompts in [(True, SENTENCES[:1]), (False, SENTENCES)]:
        model = ORTModelForCausalLM.from_pretrained(folder, use_io_binding=is_bound)
        result = model.generate(
            **tokenizer(prompts, return_tensors="pt", padding=True),
            max_new_tokens=20,
            return_dict_in_generate=True,
            output_logits=True,
        )
        texts += tokenizer.batch_decode(result.sequences)
        logits += [step[:, ::100].ravel() for step in result.logits]
    return texts, np.concatenate(logits)


def sentence_transformers(models):
    from sentence_transformers import SentenceTransformer

    folder = models / "minilm"
    if not folder.exists():
        name = "sentence-transformers/all-MiniLM-L6-v2"
        SentenceTransformer(name, backend="onnx", model_kwargs={"export": True}).save(str(folder))
    model = SentenceTransformer(str(folder), backend="onnx")
    return [], model.encode(SENTENCES, batch_size=2)


def fastembed(models):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, cache_dir=str(models / "fastembed"))
    return [], list(model.embed(SENTENCES, batch_size=2))


def rapidocr(models):
    """Detects, turns and reads lines with three of PaddleOCR's models."""
    import cv2
    from rapidocr import RapidOCR

    page = np.full((260, 900, 3), 255, np.uint8)
    for row, line in enumerate(["A mortise takes a tenon", "Invoice 2041: 17.50", "Hello, world"]):
        cv2.putText(page, line, (20, 70 + 75 * row), cv2.FONT_HERSHEY_DUPLEX, 1.6, (0, 0, 0), 2)
    result = RapidOCR()(page)
    return [result.txts, result.boxes.tolist()], result.scores


def piper(models):
    """Speech without noise, since each runtime has its own random numbers."""
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", it) for it in (file, f"{file}.json"))
    )
    quiet = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    chunks = [it.audio_float_array for it in voice.synthesize(" ".join(SENTENCES), quiet)]
    return [len(chunk) for chunk in chunks], np.concatenate(chunks)


def insightface(models):
    """Its model zoo's router, its own subclass of the session, and pickling. Its published weights
    are not free to use, so the recogniser has random ones."""
    import torch
    from insightface.model_zoo import get_model

    file = models / "recogniser.onnx"
    if not file.exists():
        layers = [torch.nn.Conv2d(3, 8, 8, 8), torch.nn.PReLU(), torch.nn.Flatten()]
        network = torch.nn.Sequential(*layers, torch.nn.Linear(8 * 14 * 14, 512)).eval()
        free = {"input_names": ["image"], "dynamic_axes": {"image": {0: "?"}}}
        torch.onnx.export(network, torch.zeros(1, 3, 112, 112), file, dynamo=False, **free)
    model = pickle.loads(pickle.dumps(get_model(str(file))))
    model.prepare(ctx_id=-1)
    faces = np.random.default_rng(0).integers(0, 256, (2, 112, 112, 3), np.uint8)
    return [type(model.session).__name__, model.input_shape], model.get_feat(list(faces))


def magika(models):
    """File types, of this repository's own files."""
    from magika import Magika

    folders = [ROOT / name for name in ("host/src/cli", "scripts", "docs")]
    paths = sorted(path for folder in folders for path in folder.iterdir() if path.is_file())
    results = Magika().identify_paths(paths)
    return [result.output.label for result in results], [result.score for result in results]


PROGRAMS = {
    it.__name__: it
    for it in (optimum, sentence_transformers, fastembed, rapidocr, piper, insightface, magika)
}

if __name__ == "__main__":
    name, models, out = sys.argv[1:]
    exact, numbers = PROGRAMS[name](Path(models))
    libraries = Path("/proc/self/maps").read_text()
    native = "onnxruntime_pybind11_state" in libraries
    Path(out).write_text(json.dumps([exact, np.ravel(numbers).tolist(), native]))
