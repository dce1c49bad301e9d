"""What the examples beside this file share."""

import sys

import tensorflow as tf


def value(tensor):
    if tf.executing_eagerly():
        return tensor.numpy().tolist()
    with tf.Session() as session:
        session.run([tf.global_variables_initializer(), tf.tables_initializer()])
        return session.run(tensor).tolist()


def expect(found, expected, what):
    if found != expected:
        sys.exit(f"failed: {what}, but gives {found!r} for {expected!r}")
    print("ok: " + what)
