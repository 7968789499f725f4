from i2i.cluster.retries import RetryPolicy, is_too_large
from i2i.errors import OutOfMemory, UserError


def retries(*crashes):
    """Whether each crash, given as its checkpoint's step and the lost nodes, is tried again."""
    policy, answers = RetryPolicy(step=0, lost_nodes=0), []
    for step, lost_nodes in crashes:
        policy.note_crash(step, lost_nodes)
        answers.append(policy.allows_retry(lost_nodes))
    return answers


def test_the_third_crash_in_a_row_is_the_last():
    assert retries((0, 0), (0, 0), (0, 0)) == [True, True, False]


def test_a_new_checkpoint_starts_the_count_again():
    assert retries((0, 0), (0, 0), (5, 0), (5, 0), (5, 0)) == [True, True, True, True, False]


def test_each_lost_node_excuses_one_crash():
    assert retries((0, 1), (0, 2), (0, 2), (0, 2), (0, 2)) == [True, True, True, True, False]


def test_nodes_lost_before_the_last_checkpoint_excuse_nothing():
    assert retries((0, 3), (5, 3), (5, 3), (5, 3)) == [True, True, True, False]


def test_patience_doubles_until_there_is_progress():
    policy, factors = RetryPolicy(step=0, lost_nodes=0), []
    for step in (0, 0, 5):
        factors.append(policy.patience)
        policy.note_crash(step, 0)
    assert [*factors, policy.patience] == [1, 2, 4, 2]


def test_a_node_that_was_short_of_memory_does_not_end_a_trial_for_good():
    assert is_too_large([OutOfMemory("any words")], "any words")
    assert not is_too_large([UserError("any words")], "any words")
    assert is_too_large([], "OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB")
    assert not is_too_large(
        [], "OutOfMemoryError: 1 worker(s) were killed due to the node running low on memory."
    )
