"""TF-IDF vectors of a stage's items, and each item's nearest text neighbours."""

from mgat.domain.ids import find_hash_indexes, hash_ids
from mgat.domain.items import Item
from mgat.recommendation.search.sparse import build_product_operands
from mgat.recommendation.text.terms import has_text
from mgat.recommendation.text.vectors import (
    N_NEIGHBOURS,
    build_postings,
    build_tfidf_vectors,
    compute_idf,
)
from mgat_trainer.sources.base import FitTask, SourceFit
from mgat_trainer.sources.tables import find_nearest_items


def fit_text(task: FitTask) -> SourceFit | None:
    data, n_items = task.data, len(task.data.log.items)
    if task.previous_fit is None and not any(map(has_text, task.setup.contents.items)):
        return None
    items_by_index: list[Item | None] = [None] * n_items
    indexes = find_hash_indexes(
        data.log.items.hashes, hash_ids(item.item_id for item in data.items)
    )
    for index, item in zip(indexes.tolist(), data.items, strict=True):
        if index >= 0:
            items_by_index[index] = item
    idf = compute_idf(data.items)
    vectors = build_tfidf_vectors(items_by_index, idf)
    postings = build_postings(vectors, len(idf))
    neighbours = find_nearest_items(
        *build_product_operands(vectors, postings, n_items), N_NEIGHBOURS
    )
    arrays = vectors.to_arrays("vectors") | postings.to_arrays("postings")
    return SourceFit({"idf": idf} | arrays | neighbours.to_arrays("neighbours"))
