"""A forked process answers, or says why it cannot. It never hangs."""

from support import python

PRELUDE = """
import multiprocessing, os, signal, numpy as np, tensorflow as tf, graphpress
tf.config.threading.set_intra_op_parallelism_threads(2)
random = np.random.default_rng(0)
x = random.normal(size=(4, 64, 64, 3)).astype("f")
first, second = (random.normal(0, 0.1, (3, 3, n, 32)).astype("f") for n in (3, 32))
def network(x):
    return tf.nn.conv2d(tf.nn.elu(tf.nn.conv2d(x, first, 1, "SAME")), second, 1, "SAME")

def in_child(action):
    if not (child := os.fork()):
        signal.alarm(200)
        try:
            print(action(), flush=True)
        except graphpress.Error as error:
            print("spawn" in str(error) and "refused", flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def test_models_from_before_the_fork_answer_in_children_and_pools():
    script = """
with tf.Graph().as_default() as graph:
    tf.function(network)(tf.compat.v1.placeholder(tf.float32, [None, 64, 64, 3]))
model = graphpress.load(graph)
models = [model, model.quantize(x), model.function(use_xla=True)]
expected = [each(x) for each in models]
def agree(_=None):
    return all(np.allclose(each(x), y, atol=1e-4) for each, y in zip(models, expected))
in_child(agree)
in_child(lambda: (agree(), in_child(agree))[0])
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(all(pool.map_async(agree, range(4)).get(200)), agree(), flush=True)

total = tf.Variable(0.0)
add = tf.function(lambda x: total.assign_add(x) + 0, input_signature=[tf.TensorSpec([])])
counter = graphpress.load(add)
counter(1), counter(1)
in_child(lambda: counter(10))
print(counter(1))
"""
    assert python(PRELUDE + script).split() == ["True"] * 5 + ["12.0", "3.0"]


def test_a_child_loads_and_quantizes_after_its_parent_ran_tensorflow():
    script = """
expected = network(x).numpy()
module = tf.Module()
module.gain = tf.Variable(1.0)
module.f = tf.function(lambda x: network(x) * module.gain, input_signature=[tf.TensorSpec(x.shape)])
tf.saved_model.save(module, "model")
def whole_job():
    graphpress.load("model").optimize().quantize([x]).save("small")
    return np.allclose(graphpress.load("small")(x), expected, atol=0.2)
in_child(whole_job)
in_child(lambda: graphpress.load(module))
import keras
source = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Conv2D(64, 3)])
expected = source(x).numpy()
in_child(lambda: np.allclose(graphpress.load(source)(x), expected, atol=1e-4))
"""
    assert python(PRELUDE + script).split() == ["True", "refused", "True"]


def test_a_child_has_xla_if_its_parent_never_ran_tensorflow():
    script = """
source = tf.function(
    lambda x: tf.nn.conv3d(x, np.ones((1, 1, 1, 1, 2), "f"), [1] * 5, "SAME"), jit_compile=True
)
def call():
    with tf.Graph().as_default() as grouped:
        source(tf.compat.v1.placeholder(tf.float32, [1, 1, 1, 1, 2]))
    return graphpress.load(grouped)(np.ones((1, 1, 1, 1, 2))).sum()
in_child(call)
print(call(), flush=True)
in_child(call)
"""
    assert python(PRELUDE + script).split() == ["2.0", "2.0", "refused"]
