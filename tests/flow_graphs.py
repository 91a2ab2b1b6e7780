"""Graphs of one image input with loops, branches, calls, and shapes that depend on values."""

import tensorflow as tf


def rows_of(x):
    return tf.reshape(x, [-1, 3])


def recurrence(x, w):
    weights, bias = tf.constant(w(3, 3)), w(3)
    return tf.scan(
        lambda h, row: tf.tanh(h @ weights + row + bias), rows_of(x)[:9, None], tf.zeros([1, 3])
    )


def nested_loops(x, w):
    def outer(i, total):
        inner = tf.while_loop(lambda j, y: j < i, lambda j, y: (j + 1, y * 0.5 + x), [0, total])
        return i + 1, inner[1] - tf.cast(i, tf.float32)

    return tuple(tf.while_loop(lambda i, _: i < tf.shape(x)[0] + 1, outer, [0, x]))


def growing_loop(x, w):
    """Its variables swap, and one has a new shape in each turn."""
    rows = rows_of(x)

    def turn(i, a, b, grown):
        return i + 1, b, a + rows[i], tf.concat([grown, rows[i : i + 2]], 0)

    shapes = [*map(tf.TensorShape, ([], [3], [3], [None, 3]))]
    return tuple(tf.while_loop(lambda i, *_: i < 9, turn, [0, rows[0], rows[1], rows[:1]], shapes))


def loop_that_never_turns(x, w):
    results = tf.while_loop(
        lambda y, _: tf.reduce_max(y) > 99, lambda y, c: (y - 1, c), [x, tf.constant(w(2))]
    )
    return *results, tf.map_fn(tf.nn.relu, rows_of(x)[:0])


def branches(x, w):
    rows = rows_of(x)
    first, second = rows[0, 0] > 0, rows[1, 1] > 0
    inner = lambda: tf.cond(second, lambda: rows @ w(3, 3), lambda: tf.constant(w(1, 3)))  # noqa: E731
    return (
        tf.cond(first, inner, lambda: tf.exp(rows[:2])) + 1,
        tf.cond(second, lambda: tf.constant(1.0), lambda: tf.constant(2.0) * 3),
        tf.switch_case(tf.cast(rows[2, 2], tf.int32), [lambda: x, lambda: -x, lambda: x * x]),
    )


def loops_and_branches_in_each_other(x, w):
    rows = rows_of(x)[:7]
    signed = tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row * 2, lambda: -row), rows)
    return tf.cond(rows[0, 1] > 0, lambda: tf.foldl(tf.add, signed), lambda: signed[0])


def arrays(x, w):
    def turn(i, array):
        return i + 1, array.write(i, rows_of(x)[i] * 2)

    empty = tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False)
    _, array = tf.while_loop(lambda i, _: i < tf.shape(x)[0] + 2, turn, [0, empty])
    return array.stack(), array.read(1), array.size(), array.gather([2, 0])


def calls(x, w):
    inner = tf.function(lambda y: tf.math.top_k(rows_of(y), 2), autograph=False)
    outer = tf.function(lambda y: (inner(y)[1], inner(-y)[0], y), autograph=False)
    return outer(x * 2)


def shapes_from_values(x, w):
    rows = rows_of(x)
    count = tf.reduce_sum(tf.cast(rows[:8, 0] > 0, tf.int32))
    kept = tf.boolean_mask(rows, rows[:, 1] > 0, axis=0) @ w(3, 5)
    return (
        tf.reshape(tf.tile(kept, [1, count]), [tf.shape(kept)[0], count, 5]),
        tf.nn.relu(rows[count:] + 1),
        tf.range(count, count + tf.shape(x)[0]),
    )


FLOW_GRAPHS = (
    recurrence,
    nested_loops,
    growing_loop,
    loop_that_never_turns,
    branches,
    loops_and_branches_in_each_other,
    arrays,
    calls,
    shapes_from_values,
)
