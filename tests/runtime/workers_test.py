"""A model of graphpress.runtime serves threads, forks and pickles, and carries state."""

import multiprocessing
import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import graphpress
from graphpress import InputError, runtime
from support import DATA, build, python, save, small_network

ONES = np.ones(2, np.float32)


@pytest.fixture
def model():
    save(build(small_network), "model.pb")
    return runtime.load("model.pb", threads=2)


@pytest.fixture
def counter():
    """It gives the sum of all its inputs so far."""
    module, spec = tf.Module(), [tf.TensorSpec([2])]
    module.total = tf.Variable(np.zeros(2, np.float32))
    add = tf.function(lambda x: {"total": module.total.assign_add(x)}, spec)
    take = tf.function(lambda x: {"total": module.total.assign_sub(x)}, spec)
    tf.saved_model.save(module, "source", {"serving_default": add, "take": take})
    graphpress.load("source").save("counter")
    return runtime.load("counter")


def test_threads_get_their_own_answers(model):
    batches = [DATA[start:end] for start in range(4) for end in range(5, 9)]
    expected = [model(batch) for batch in batches]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model, batches * 20))
    assert all(map(np.array_equal, results, expected * 20))


def test_other_threads_run_during_a_call(model):
    """With so long an interval, the other thread gets the GIL only if a call gives it up."""
    go, seen, interval = threading.Event(), [], sys.getswitchinterval()
    thread = threading.Thread(target=lambda: seen.append(go.wait()))
    model(DATA)
    sys.setswitchinterval(1000)
    try:
        thread.start(), go.set()
        assert any(model(DATA) is not None and seen for _ in range(100_000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_a_pickle_holds_the_model_and_needs_no_file(model):
    expected = model(DATA)
    os.remove("model.pb")
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))
    np.testing.assert_array_equal(copy(DATA), expected)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply(model, [DATA]), expected)


def test_a_file_that_was_overwritten_is_not_pickled(model):
    save(build(lambda x, w: x), "model.pb")
    with pytest.raises(InputError, match=r"model\.pb has changed"):
        pickle.dumps(model)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_model_answers_as_before_after_its_file_is_overwritten(is_quantized):
    model = graphpress.load(build(lambda x, w: tf.reshape(x, [-1, 432]) @ w(432, 64) + w(64)))
    (model.quantize(DATA) if is_quantized else model).save("model.pb")
    expected = runtime.load("model.pb")(DATA)
    unused = runtime.load("model.pb")
    os.truncate("model.pb", 0)
    np.testing.assert_array_equal(unused(DATA), expected)


def test_a_signature_is_not_read_from_a_file_that_was_overwritten(counter):
    os.truncate("counter/saved_model.pb", 0)
    with pytest.raises(InputError, match=r"saved_model\.pb has changed"):
        counter.function("take")


MEMORY = """
import os, re, numpy as np
from graphpress import runtime

def megabytes(file, name):
    return int(re.search(name + r":\\s+(\\d+)", open(f"/proc/self/{file}").read())[1]) / 1000

x, before = np.ones((1, 1024), "f"), megabytes("status", "VmRSS")
(model := runtime.load("large.pb"))(x)
print(megabytes("status", "VmHWM") - before, flush=True)
if not os.fork():
    model(x)
    print(megabytes("smaps_rollup", "Private_Dirty"), flush=True)
    os._exit(0)
os.wait()"""


def test_the_weights_are_in_memory_once_also_after_a_fork():
    def network(x, w):
        for _ in range(32):
            x = x + x @ w(1024, 1024) / 8
        return x

    graphpress.load(build(network, [None, 1024])).quantize(max_error=np.inf).save("large.pb")
    size = os.path.getsize("large.pb") / 1e6
    peak, private = map(float, python(MEMORY).split())
    assert size > 30 and peak < 1.5 * size and private < 0.25 * size


FORKS = """
import os, signal, threading, numpy as np
from graphpress import runtime
signal.alarm(300)
model, done = runtime.load({path!r}, threads=2), threading.Event()
x = np.ones([size or 2 for size in next(iter(model.inputs.values())).shape], "f")
first = model(x)

def keep_calling():
    while not done.is_set():
        model(x), model.function(model.signatures[0])(x), runtime.load({path!r})(x)

threads = [threading.Thread(target=keep_calling) for _ in range(3)]
for thread in threads:
    thread.start()
statuses = set()
for _ in range(20):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(0 if np.all({check}) else 1)
    statuses.add(os.waitpid(child, 0)[1])
done.set()
print(statuses)"""


def test_a_child_answers_although_other_threads_were_calling(model):
    assert python(FORKS.format(path="model.pb", check="model(x) == first")) == "{0}"


def test_a_child_goes_on_from_the_state_at_the_fork(counter):
    check = "((now := model(x)) > first) & (model(x) == now + 1)"
    assert python(FORKS.format(path="counter", check=check)) == "{0}"


def test_threads_see_each_others_state(counter):
    with ThreadPoolExecutor(8) as pool:
        totals = [total[0] for total in pool.map(counter, [ONES] * 400)]
    assert sorted(totals) == [*range(1, 401)]


def test_a_reset_and_a_pickle_start_from_the_files_state(counter):
    assert [counter(ONES)[0] for _ in range(2)] == [1, 2]
    assert pickle.loads(pickle.dumps(counter))(ONES)[0] == 1
    assert counter(ONES)[0] == 3
    counter.reset_state()
    assert counter(ONES)[0] == 1


def test_signatures_share_their_state(counter):
    take = counter.function("take")
    assert [model(ONES)[0] for model in (counter, counter, take, counter)] == [1, 2, 1, 2]
    assert counter.function("take")(ONES)[0] == 1  # The state outlasts this function.
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda model: model(ONES), [counter, take, counter] * 100))
    assert take(ONES)[0] == 100
    take.reset_state()
    assert counter(ONES)[0] == 1
    assert runtime.load("counter", signature="take")(ONES)[0] == -1
