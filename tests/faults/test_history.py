"""The crash harness's checker finds each fault that is planted, and no other."""

import pytest

from tests.soak import state
from tests.soak.history import Attempt, Stored, check_log, check_reader

BATCH = Attempt("ada", "c", range(1, 3), atomic=True, acknowledged=True, first_id=1)
UNSETTLED_BATCH = Attempt("ada", "c", range(3, 5), atomic=True, acknowledged=False)
UNSETTLED_PUBLISHES = Attempt("ada", "c", range(5, 7), atomic=False, acknowledged=False)


def log_of(numbers, ids=range(1, 100)):
    return [Stored(id, "ada", number, number) for id, number in zip(ids, numbers, strict=False)]


def kinds(faults):
    return {fault.partition(":")[0] for fault in faults}


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (log_of([1, 2]), set()),
        (log_of([1, 2, 3, 4, 5]), set()),
        (log_of([]), {"lost"}),
        (log_of([1]), {"lost"}),
        (log_of([1, 2, 2]), {"doubled"}),
        (log_of([1, 2, 5, 3, 4]), {"reordered"}),
        (log_of([1, 2, 3]), {"torn"}),
        (log_of([1, 2, 6]), {"torn"}),
        (log_of([1, 2, 9]), {"invented"}),
        (log_of([1, 2, 5], ids=[1, 2, 4]), {"gap"}),
        (log_of([1, 2], ids=[2, 3]), {"gap", "misnamed"}),
    ],
)
def test_faults_of_a_log(log, expected):
    assert kinds(check_log("c", log, [BATCH, UNSETTLED_BATCH, UNSETTLED_PUBLISHES])) == expected


@pytest.mark.parametrize(
    ("lives", "stored_cursor", "expected"),
    [
        ([[[1, 2]], [], [[], [3]]], False, set()),
        ([[[1], [2]], [[2, 3]]], True, set()),
        ([[[1], [2]], [[2, 3]]], False, {"repeated"}),
        ([[[1], [2]], [[1, 2, 3]]], True, {"repeated"}),
        ([[[1, 2], [2, 3]]], True, {"repeated"}),
        ([[[1]], [[3]]], True, {"skipped"}),
        ([[[1, 2]]], False, {"stuck"}),
        ([[[1, 2, 3, 4]]], False, {"disagrees"}),
    ],
)
def test_faults_of_a_reader(lives, stored_cursor, expected):
    pages = [[[(id, id) for id in page] for page in life] for life in lives]
    assert (
        kinds(check_reader("r", pages, log_of([1, 2, 3]), stored_cursor=stored_cursor)) == expected
    )


def test_a_reader_that_got_another_text_disagrees():
    faults = check_reader("r", [[[(1, 7)]]], log_of([1]), stored_cursor=False)
    assert kinds(faults) == {"disagrees"}


@pytest.mark.parametrize(
    ("holds", "count", "expected"),
    [
        ([(0, 1, 1), (2, 3, 2)], 2, set()),
        ([], 3, set()),
        ([(0, 2, 1), (1, 3, 2)], 2, {"two holders"}),
        ([(0, 1, 2), (2, 3, 1)], 2, {"token"}),
        ([(0, 1, 8)], 2, {"reused"}),
        ([], 1, {"miscounted"}),
        ([], 4, {"miscounted"}),
    ],
)
def test_faults_of_locks_and_state(holds, count, expected):
    faults = state.check([state.Hold(*each) for each in holds], {"ada": [7, 8]}, {"ada": count})
    assert kinds(faults) == expected
