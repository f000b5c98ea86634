"""Embeds each line's JSON list of texts with sentence-transformers, on one thread.

It answers each line with the seconds that it took, in the model's own number format and in float32.
"""

import json
import sys
import time

import torch  # type: ignore[import-not-found]
from sentence_transformers import SentenceTransformer  # type: ignore[import-not-found]

torch.set_num_threads(1)
models = [
    SentenceTransformer(sys.argv[1], device="cpu", model_kwargs={"dtype": dtype})
    for dtype in ("auto", torch.float32)
]
for line in sys.stdin:
    seconds = []
    for model in models:
        began = time.perf_counter()
        model.encode(json.loads(line), show_progress_bar=False)
        seconds.append(time.perf_counter() - began)
    print(json.dumps(seconds), flush=True)
