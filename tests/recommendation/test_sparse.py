"""The sparse kernels against dense arithmetic, and the text's terms."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from mgat.domain.items import Item
from mgat.kernels import sorting
from mgat.recommendation.lists import Eligibility
from mgat.recommendation.search.neighbor_scores import NeighborTables
from mgat.recommendation.search.sparse import Sparse, build_product_operands, compute_top_sums
from mgat.recommendation.text.vectors import build_tfidf_vectors, compute_idf


def build_random_matrix(random, shape, density):
    dense = (random.random(shape) * (random.random(shape) < density)).astype(np.float32)
    matrix = sp.csr_array(dense)
    return dense, Sparse(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)


@given(st.integers(0, 999), st.sampled_from([0, 0.05, 0.6]), st.sampled_from([1, 7, 80]))
def test_product_keeps_the_largest_entries_per_row(seed, density, width):
    random = np.random.default_rng(seed)
    (a, left), (b, right) = (
        build_random_matrix(random, (40, 30), density),
        build_random_matrix(random, (30, 50), density),
    )
    actual = compute_top_sums(
        *build_product_operands(left, right, 50), np.arange(40), width, include_diagonal=False
    )
    exact = a @ b * (1 - np.eye(40, 50))
    for row, sums in enumerate(exact):
        columns = actual.columns[actual.indptr[row] : actual.indptr[row + 1]]
        assert sums[columns] == pytest.approx(np.sort(sums[sums > 0])[::-1][:width], rel=1e-4)


@given(
    st.integers(0, 999), st.integers(0, 1100), st.sampled_from([1, 3, 10**6]), st.integers(0, 400)
)
def test_sorting_by_counting_is_a_stable_sort(seed, size, spread, n):
    scores = np.random.default_rng(seed).integers(-spread, spread + 1, size).astype(np.float32) / 7
    order = np.argsort(-scores, kind="stable")
    assert sorting.argsort_descending(scores).tolist() == order.tolist()
    assert sorting.select_top(scores, n).tolist() == order[scores[order] > 0][:n].tolist()
    assert sorting.select_top_above(scores, n, np.float32(-np.inf)).tolist() == order[:n].tolist()


@given(st.integers(0, 999), st.sampled_from([0, 0.05, 0.6]))
def test_neighbor_scores_equal_a_product_and_top_items_are_eligible(seed, density):
    random = np.random.default_rng(seed)
    (dense_history, history), (table, stack) = (
        build_random_matrix(random, (9, 50), density),
        build_random_matrix(random, (50, 50), 0.2),
    )
    rows = history.indptr, history.columns
    neighbor_scores = NeighborTables.from_table(stack).compute_scores(
        rows, history.values[:, None], rows, 50
    )
    exact, all_items = (
        dense_history @ table,
        (np.arange(10) * 50, np.tile(np.arange(50, dtype="i"), 9)),
    )
    sums, relative, largest = np.reshape(neighbor_scores.gather_scores(all_items), (3, 9, 50))
    assert relative == pytest.approx(sums / (neighbor_scores.row_maxima[:, :1] + 1e-9), rel=1e-4)
    assert sums == pytest.approx(exact, rel=1e-4)
    assert largest == pytest.approx((dense_history[:, :, None] * table).max(axis=1), rel=1e-4)
    assert neighbor_scores.row_maxima[:, 0] == pytest.approx(
        (exact * (dense_history == 0)).max(axis=1), rel=1e-4
    )
    allowed = random.random(50) < 0.7
    top = neighbor_scores.select_top(Eligibility(allowed, *rows), 5, 0).items
    for scores, items in zip(exact * allowed * (dense_history == 0), top, strict=True):
        assert scores[items[items >= 0]] == pytest.approx(
            np.sort(scores[scores > 0])[::-1][:5], rel=1e-4
        )


@pytest.mark.parametrize(
    ("title", "similar_title", "different_title"),
    [
        ("Red Kettle, 1.7 l", "KETTLES (red)", "Blue towel"),
        ("Чайник красный", "красные чайники", "синее полотенце"),
        ("赤い電気ケトル", "電気ケトル白", "青いタオル"),
        ("กาต้มน้ำสีแดง", "กาต้มน้ำไฟฟ้า", "ผ้าขนหนู"),
        ("Ｋｅｔｔｌｅ", "kettle", "towel"),  # noqa: RUF001
    ],
)
def test_similar_titles_have_similar_vectors(title, similar_title, different_title):
    items = [
        Item(str(n), title=text)
        for n, text in enumerate((title, similar_title, different_title, None))
    ]
    idf = compute_idf(items)
    vectors = build_tfidf_vectors(items, idf)
    dense = sp.csr_array(vectors[::-1], shape=(4, len(idf))).toarray()
    itself, near, far, nothing = dense @ dense[0]
    assert (itself, nothing) == (pytest.approx(1), 0)
    assert near > 0.08 > 2 * far


def test_a_category_shares_its_parents():
    paths = ("Home > Kitchen", "home.kitchen", "Home > Bath", "Garden")
    items = [Item(path, category=path) for path in paths]
    idf = compute_idf(items)
    dense = sp.csr_array(build_tfidf_vectors(items, idf)[::-1], shape=(4, len(idf))).toarray()
    _, same, sibling, unrelated = dense @ dense[0]
    assert same == pytest.approx(1)
    assert 0.5 > sibling > unrelated == 0
