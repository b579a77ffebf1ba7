"""Row and entry selection, which all CSR containers share."""

import numpy as np

from mgat.kernels.csr import select_rows
from mgat.recommendation.users.histories import Events

EVENTS = Events.from_rows([[(10, 0, 100), (11, 1, 101)], [], [(12, 2, 102)]])


def to_lists(events):
    return [column.tolist() for column in vars(events).values()]


def test_take_reorders_and_repeats_rows_and_gives_an_empty_row_for_minus_one():
    assert to_lists(EVENTS.take(np.array([2, -1, 0, 1, 2]))) == [
        [0, 1, 1, 3, 3, 4],
        [12, 10, 11, 12],
        [2, 0, 1, 2],
        [102, 100, 101, 102],
    ]


def test_where_filters_entries_and_keeps_every_row():
    assert to_lists(EVENTS.filter_entries(EVENTS.items == 11)) == [[0, 1, 1, 1], [11], [1], [101]]


def test_select_rows_truncates_each_row_to_max_length():
    indptr, entries = select_rows(EVENTS.indptr, np.arange(3), max_length=1)
    assert (indptr.tolist(), entries.tolist()) == ([0, 1, 1, 2], [0, 2])
