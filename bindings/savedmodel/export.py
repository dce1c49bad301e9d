"""Saves a model with a variable to the folder given. Prints its input's and output's names, and its result for 3."""

import sys

import tensorflow as tf

v1 = tf.compat.v1
with v1.Session(graph=tf.Graph()) as session:
    x = v1.placeholder(tf.float32, (), name="x")
    weight = tf.Variable(tf.random.uniform((), 1, 2))
    y = tf.tanh(x / weight, name="y")
    session.run(v1.global_variables_initializer())
    v1.saved_model.simple_save(session, sys.argv[1], {"x": x}, {"y": y})
    print(x.op.name, y.op.name, f"{session.run(y, {x: 3}):.6f}")
