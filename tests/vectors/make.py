"""Writes reference.json: what sentence-transformers makes of a few texts. Run it in this folder."""

import json

import torch
from sentence_transformers import SentenceTransformer

MODELS = [
    "ibm-granite/granite-embedding-97m-multilingual-r2",
    "sentence-transformers/all-MiniLM-L6-v2",
]
TEXTS = [
    "API",
    "Crear una plataforma académica con cursos, ¿y reportes? 日本語 🙂",
    # Longer than ModernBERT's local attention reaches.
    " ".join(f"Step {number} checks the invoice." for number in range(30)),
]

vectors = {}
for name in MODELS:
    model = SentenceTransformer(
        name, device="cpu", model_kwargs={"dtype": torch.float32}
    )
    vectors[name] = [
        [round(float(value), 5) for value in row]
        for row in model.encode(TEXTS, normalize_embeddings=True)
    ]
with open("reference.json", "w", encoding="utf-8") as file:
    json.dump(
        {"texts": TEXTS, "vectors": vectors},
        file,
        ensure_ascii=False,
        separators=(",", ":"),
    )
