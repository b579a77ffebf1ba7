"""The baseline of the serving benchmark: FastAPI, redis.asyncio and a flat FAISS index."""

import json
import os
from pathlib import Path

import faiss
import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel
from redis import asyncio as redis

from mgat.domain.ids import IdMap
from mgat.storage.version import read_version


class Item(BaseModel):
    item: str
    score: float


class Answer(BaseModel):
    user: str
    items: list[Item]


def create_app() -> FastAPI:
    faiss.omp_set_num_threads(1)
    arrays = read_version(Path(os.environ["VERSION"])).arrays
    user_ids, item_ids = (
        IdMap.from_arrays(arrays, name).to_series().to_list() for name in ("users", "items")
    )
    rows = dict(zip(user_ids, arrays["mgat.user_rows"].tolist(), strict=True))
    users, relation = np.array(arrays["mgat.users"]), arrays["mgat.relations"][-1]
    index = faiss.IndexFlatIP(len(relation))
    index.add(arrays["mgat.items"])
    cache, app = redis.from_url(os.environ["REDIS"]), FastAPI()

    @app.get("/recommend/{user}", response_model=Answer)
    async def recommend(user: str, behavior: str = "buy", k: int = 10):
        key = f"plain:{user}:{behavior}:{k}"
        if cached := await cache.get(key):
            return json.loads(cached)
        scores, labels = index.search(users[rows[user], None] * relation, k)
        matches = zip(labels[0].tolist(), scores[0].tolist(), strict=True)
        response = {"user": user, "items": [{"item": item_ids[i], "score": s} for i, s in matches]}
        await cache.set(key, json.dumps(response), ex=600)
        return response

    return app
