"""Scores a data set on a local Ray cluster: score_with_ray.py MODEL DATA.npz OUT.npz.

The arrays in DATA.npz have the names of the model's inputs, and one sample in each row.
"""

import sys
from typing import Any

import numpy as np
import ray
import tenon


class Scorer:
    """Ray pickles the session, so each worker opens the model once."""

    def __init__(self, session: tenon.InferenceSession) -> None:
        self.session = session

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        feed = {port.name: batch[port.name] for port in self.session.get_inputs()}
        return {"row": batch["row"], "scores": self.session.run(None, feed)[0]}


def main(model: str, data: str, out: str) -> None:
    session = tenon.InferenceSession(model, threads=1)
    arrays = dict(np.load(data))
    count = len(arrays[session.get_inputs()[0].name])
    rows = [{"row": row} | {name: it[row] for name, it in arrays.items()} for row in range(count)]
    ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1")
    scored = ray.data.from_items(rows).map_batches(
        Scorer,
        fn_constructor_args=[session],
        batch_size=8,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=2),
    )
    in_order = sorted(scored.take_all(), key=lambda row: row["row"])
    np.savez(out, scores=np.stack([row["scores"] for row in in_order]))


if __name__ == "__main__":
    main(*sys.argv[1:])
