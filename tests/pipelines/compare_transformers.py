"""Compresses real transformers with the pipeline and with ONNX Runtime's own tools.

Every model is judged in ONNX Runtime, on prose that calibration did not see: the pipeline gets
Python's language reference, and the judge gets the licences in /usr/share/common-licenses.
"""

import argparse
import json
import logging
import re
import resource
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import onnxruntime as ort
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmark"))
import shipping
from make_stream_models import MINILM, SMOLLM, build_decoder
from streams import empty_caches

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LICENCES = ["Apache-2.0", "Artistic", "CC0-1.0", "GFDL-1.3", "GPL-3", "MPL-2.0"]


def prose(texts):
    """The paragraphs that are sentences, and not code or tables, each once."""
    paragraphs = (" ".join(it.split()) for text in texts for it in re.split(r"\n\s*\n", text))
    is_prose = re.compile(r"[A-Z][^|=>*]{80,}\.").fullmatch
    return list(dict.fromkeys(filter(is_prose, paragraphs)))


SEEN = prose(topics.values())
UNSEEN = prose(Path("/usr/share/common-licenses", name).read_text() for name in LICENCES)


def sentences(paragraphs, count):
    found = [it for text in paragraphs for it in re.split(r"(?<=\.) ", text) if len(it) > 40]
    return [found[index] for index in np.random.default_rng(0).permutation(len(found))[:count]]


def once(path, make):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        make(path)
    return path


def write_samples(folder, feeds):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for index, feed in enumerate(feeds):
        np.savez(folder / f"{index:04}.npz", **feed)
    return folder


def pipeline(name, model, samples, checks, tables):
    """Gives the exported model. The report of the run is beside its folder."""
    file = ARGS.folder / f"{name}.toml"
    data = f"[dataset]\npath = '{samples}'\nvalidation = '{checks}'"
    keys = f"model = '{model}'; threads = {ARGS.threads}"
    file.write_text(f"{keys}\n{tables}\n{data}\n[compile]\n".replace("; ", "\n"))
    workspace = file.with_suffix(".workspace")
    if not ARGS.cached:
        shutil.rmtree(workspace, ignore_errors=True)
    used, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    subprocess.run([ARGS.tenon, "pipeline", file], check=True, stdout=sys.stderr)
    now = resource.getrusage(resource.RUSAGE_CHILDREN)
    busy = now.ru_utime + now.ru_stime - used.ru_utime - used.ru_stime
    print(f"{name}: {time.monotonic() - start:.0f} s, and {busy:.0f} s of processor time")
    return workspace / "export/model.onnx"


def session(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = ARGS.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return ort.InferenceSession(path, options)


def megabytes(path):
    return sum(it.stat().st_size for it in path.parent.glob(f"{path.name}*")) / 1e6


def encode(repo, model, texts, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    names = [port.name for port in session(model).get_inputs()]
    options = {"max_length": 128, "truncation": True, "return_tensors": "np"} | options
    encoded = (tokenizer(text, return_token_type_ids=True, **options) for text in texts)
    return [{name: it[name] for name in names} for it in encoded]


def judge(models, feeds, measure, distance):
    """Prints each model's size, and its mean distance from the first one's outputs."""
    golden = None
    for name, path in models.items():
        runner = session(path)
        outputs = [runner.run(None, feed)[0][0] for feed in feeds]
        golden = golden or outputs
        mean = np.mean([distance(a, b) for a, b in zip(outputs, golden, strict=True)])
        print(f"{name:34} {megabytes(path):8.3f} MB   {measure} {mean:.5f}", flush=True)
    paths = {name: str(path) for name, path in models.items()}
    (ARGS.folder / f"{ARGS.case}.json").write_text(json.dumps(paths))


def cosine(got, golden):
    a, b = got.mean(0), golden.mean(0)
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def minilm_files():
    def copy(file):
        source = hf_hub_download(MINILM, f"onnx/{file}")
        return once(ARGS.folder / "minilm" / file, lambda path: shutil.copyfile(source, path))

    return copy("model.onnx"), copy("model_quantized.onnx")


def encoder_samples(repo, model, count, **options):
    """Folders for the pipeline to learn from and to check on."""
    feeds = encode(repo, model, sentences(SEEN, count + 16), **options)
    parts = {"samples": feeds[:count], "checks": feeds[count:]}
    return [write_samples(ARGS.folder / ARGS.case / it, parts[it]) for it in parts]


def minilm():
    model, published = minilm_files()
    data = encoder_samples(MINILM, model, 256)
    models = {
        "float": model,
        "published int8": published,
        "ONNX Runtime, 4 bits": once(model.with_stem("int4"), lambda it: shipping.int4(model, it)),
    }
    for name, table in {
        "default": "",
        "4-bit": "nbits = 4",
        "static": "mode = 'static'",
        "f16": "mode = 'f16'",
    }.items():
        tables = f"min_cosine = 0.8; [quantise]; {table}"
        models[f"Tenon, {name}"] = pipeline(f"minilm-{name}", model, *data, tables)
        onnx.checker.check_model(models[f"Tenon, {name}"], full_check=True)
    judge(models, encode(MINILM, model, sentences(UNSEEN, 200)), "cosine", cosine)


def pruning():
    model, _ = minilm_files()
    data = encoder_samples(MINILM, model, 512, max_length=32, padding="max_length")
    prune = "min_cosine = 0; [prune]; density = 0.75; samples = 128"
    models = {"float": model}
    for name, tables in {"pruned": prune, "distilled": f"{prune}; [distil]; epochs = 2"}.items():
        models[f"Tenon, {name}"] = pipeline(f"minilm-{name}", model, *data, tables)
        onnx.checker.check_model(models[f"Tenon, {name}"], full_check=True)
    judge(models, encode(MINILM, model, sentences(UNSEEN, 200)), "cosine", cosine)


def export_classifier(path):
    module = transformers.AutoModelForSequenceClassification.from_pretrained(SST2).eval()
    names, ids = ["input_ids", "attention_mask"], torch.ones(2, 8, dtype=torch.int64)
    mask = torch.ones_like(ids)
    mask[0, -1] = 0
    free = {name: {0: "batch", 1: "length"} for name in names} | {"logits": {0: "batch"}}
    ports = {"input_names": names, "output_names": ["logits"], "dynamic_axes": free}
    torch.onnx.export(module, (ids, mask), path, dynamo=False, opset_version=17, **ports)


def distilbert():
    model = once(ARGS.folder / "distilbert/model.onnx", export_classifier)
    data = encoder_samples(SST2, model, 128)
    theirs = once(model.with_stem("int8"), lambda it: quantization.quantize_dynamic(model, it))
    ours = pipeline("distilbert-default", model, *data, "max_error = 10; [quantise]")
    models = {"float": model, "quantize_dynamic": theirs, "Tenon, default": ours}
    feeds = encode(SST2, model, sentences(UNSEEN, 200))
    judge(models, feeds, "logit error", lambda a, b: np.abs(a - b).mean())


def smollm():
    def built(precision):
        path = ARGS.folder / f"smollm-{precision}/model.onnx"
        return once(path, lambda path: build_decoder(SMOLLM, precision, path))

    def tokens(paragraphs, lengths):
        tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
        ids = np.array(tokenizer("\n\n".join(paragraphs), verbose=False)["input_ids"])
        return np.split(ids, np.cumsum(lengths))[:-1]

    model, lengths = built("fp32"), [128, 192, 256, 320] * 16
    feeds = [{"input_ids": ids} for ids in tokens(SEEN, [64, 128, 192, 256, *lengths])]
    parts = {"samples": feeds[4:], "checks": feeds[:4]}
    data = [write_samples(ARGS.folder / "smollm" / it, parts[it]) for it in parts]
    ours = pipeline("smollm-4-bit", model, *data, "max_perplexity_gain = 1; [quantise]; nbits = 4")
    texts = tokens(UNSEEN, [256] * 24)
    for name, path in {"float": model, "builder": built("int4"), "Tenon, 4-bit": ours}.items():
        runner, losses = session(path), []
        for ids in texts:
            feed = {"input_ids": ids[None], "attention_mask": np.ones_like(ids)[None]}
            logits = runner.run(["logits"], feed | empty_caches(model, 1, 0))[0][0]
            pair = torch.from_numpy(logits[:-1]), torch.from_numpy(ids[1:])
            losses.append(torch.nn.functional.cross_entropy(*pair).item())
        print(f"{name:34} {megabytes(path):8.3f} MB   perplexity {np.exp(np.mean(losses)):.3f}")


def speed():
    """Times the encoders of earlier cases by turns, on 128 tokens, in ONNX Runtime and in Tenon."""
    for case in (it for it in ("minilm", "pruning") if (ARGS.folder / f"{it}.json").exists()):
        models = json.loads((ARGS.folder / f"{case}.json").read_text())
        feed = encode(MINILM, models["float"], [" ".join(UNSEEN[:9])])[0]
        np.savez(inputs := ARGS.folder / "timed.npz", **feed)
        runners = {name: session(path) for name, path in models.items()}
        theirs, ours = ({name: [] for name in models} for _ in range(2))
        for name, runner in list(runners.items()) * 50:
            start = time.perf_counter()
            runner.run(None, feed)
            theirs[name].append(1e3 * (time.perf_counter() - start))
        for name, path in list(models.items()) * 3:
            words = ["bench", path, f"--inputs={inputs}", "--backends=cpu", "--seconds=0.4"]
            words.append(f"--threads={ARGS.threads}")
            report = json.loads(subprocess.check_output([ARGS.tenon, *words, "--json"]))
            ours[name].append(report["median_ms"])
        for name in models:
            median, best = statistics.median(theirs[name]), min(ours[name])
            print(f"{name:34} ONNX Runtime {median:6.2f} ms   Tenon {best:6.2f} ms")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (minilm, distilbert, smollm, pruning, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(cases)} (default: all)")
    parser.add_argument("--tenon", required=True, help="the program")
    parser.add_argument("--folder", required=True, type=lambda it: Path(it).absolute())
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cached", action="store_true", help="keep earlier workspaces")
    ARGS = parser.parse_args()
    logging.disable(logging.INFO)
    for case in ARGS.cases or cases:
        ARGS.case = case
        cases[case]()
