import gc
import re
import threading
import time
import weakref
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tf_factory.model.errors import FactoryError
from tf_factory.system.task_graph import Resources, TaskGraph

AMOUNTS = st.builds(
    Resources, st.integers(0, 4), st.integers(0, 2), st.integers(0, 2), st.integers(0, 1), st.integers(0, 1)
)
TASKS = st.lists(
    st.tuples(AMOUNTS, st.sets(st.integers(0, 99), max_size=3), st.integers(0, 2)), min_size=1, max_size=20
)
CAPACITY = Resources(3, 2, 2, 1, 1)


def graph():
    return TaskGraph(lambda: CAPACITY)


@given(TASKS)
def test_each_task_runs_once_after_those_before_it_and_within_the_machine(specified):
    tasks, ran, running, lock, each_graph = [], [], [], threading.Lock(), graph()

    def run(number, needs, earlier):
        with lock:
            assert earlier <= set(ran)
            running.append(needs)
            for column, limit in zip(zip(*running, strict=True), CAPACITY, strict=True):
                assert sum(column) <= limit or sum(map(bool, column)) == 1
        time.sleep(0.0005)
        with lock:
            running.remove(needs)
            ran.append(number)

    for number, (needs, after, priority) in enumerate(specified):
        earlier = {each % number for each in after if number}
        job = partial(run, number, needs, earlier)
        tasks.append(each_graph.add(None, job, after=[tasks[each] for each in earlier], needs=needs, priority=priority))
    each_graph.run()
    assert sorted(ran) == list(range(len(specified)))


def test_a_download_and_a_build_overlap_and_a_key_is_done_once():
    tasks, both = graph(), threading.Barrier(2, timeout=30)
    first = tasks.add(None, both.wait, key="wheel", needs=Resources(downloads=1))
    assert tasks.add(None, pytest.fail, key="wheel") is first
    tasks.add(None, both.wait, needs=Resources(cores=3))
    tasks.run()
    assert not both.broken


def test_small_tasks_do_not_keep_a_more_urgent_large_one_waiting():
    tasks, order = graph(), []
    for name, cores, priority in (("first", 1, 0), ("small", 1, 2), ("large", 3, 1)):
        tasks.add(None, partial(order.append, name), needs=Resources(cores=cores), priority=priority)
    tasks.run()
    assert order == ["first", "large", "small"]


def test_a_failure_reaches_only_what_uses_it_and_each_step_gets_one_line(capsys):
    def fail():
        raise FactoryError("no wheel")

    tasks = graph()
    failed = tasks.add("Fetch", fail)
    follower = tasks.expand(lambda: tasks.add("Build", failed.result), [failed])
    other = tasks.add("Other", lambda: 7, after=[follower])
    tasks.run()
    assert (str(follower.error), other.result()) == ("no wheel", 7)
    lines = re.sub(r"[\d.]+ s|\d+:\d\d", "T", capsys.readouterr().err).splitlines()
    assert lines == ["[1 of 2, T] Fetch: failed after T", "[2 of 2, T] Other: done in T"]


def test_any_other_exception_ends_the_run():
    tasks = graph()
    tasks.add(None, pytest.fail, after=[tasks.add(None, lambda: 1 / 0)])
    with pytest.raises(ZeroDivisionError):
        tasks.run()


def test_a_result_is_forgotten_with_the_last_task_that_needs_it():
    class Large:
        pass

    def add(tasks):
        made = tasks.add(None, Large, key="large")
        return tasks.add(None, lambda: weakref.ref(made.result()), after=[made])

    tasks = graph()
    used = add(tasks)
    tasks.add(None, lambda: time.sleep(0.05), after=[used])
    tasks.run()
    gc.collect()
    assert used.result()() is None
