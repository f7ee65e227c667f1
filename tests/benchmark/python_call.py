"""Times a whole call from Python on a model of one tiny node. It needs the wheel installed."""

import timeit

import numpy as np
import tenon

CALLS = 20_000

session = tenon.InferenceSession(b"tenon 1 graph(x: f32[4]) { y = Relu(x); return y }")
feed = {"x": np.ones(4, np.float32)}
best = min(timeit.repeat(lambda: session.run(None, feed), number=CALLS))
print(f"{best / CALLS * 1e6:.1f} µs for each call")
