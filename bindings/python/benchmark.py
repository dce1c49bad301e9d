"""Trains a small CNN on generated images, on the CPU and on the GPU, and prints the ratio of the times."""

import time

import numpy as np
import tensorflow as tf
from tensorflow.python.client import device_lib

v1 = tf.compat.v1 if hasattr(getattr(tf, "compat", None), "v1") else tf
RANDOM = np.random.RandomState(0)
IMAGES = RANDOM.rand(128, 28, 28, 1).astype("float32")
LABELS = np.eye(10, dtype="float32")[RANDOM.randint(10, size=128)]
STEPS = 20


def weights(*shape):
    return tf.Variable(RANDOM.randn(*shape).astype("float32") * 0.05)


def seconds_per_step(device):
    with tf.Graph().as_default():
        with tf.device(device):
            layer = images = v1.placeholder(tf.float32, IMAGES.shape)
            for inputs, outputs in ((1, 32), (32, 64)):
                layer = tf.nn.relu(tf.nn.conv2d(layer, weights(5, 5, inputs, outputs), [1, 1, 1, 1], "SAME"))
                layer = v1.nn.max_pool(layer, [1, 2, 2, 1], [1, 2, 2, 1], "SAME")
            scores = tf.nn.softmax(tf.matmul(tf.reshape(layer, [-1, 7 * 7 * 64]), weights(7 * 7 * 64, 10)))
            step = v1.train.GradientDescentOptimizer(0.01).minimize(tf.reduce_mean(tf.square(scores - LABELS)))
        # Without soft placement, the GPU's time cannot turn out to be the CPU's.
        with v1.Session(config=v1.ConfigProto(allow_soft_placement=False)) as session:
            session.run(v1.global_variables_initializer())
            for _ in range(3):  # the first steps choose algorithms, and may compile kernels
                session.run(step, {images: IMAGES})
            started = time.perf_counter()
            for _ in range(STEPS):
                session.run(step, {images: IMAGES})
            return (time.perf_counter() - started) / STEPS


cpu = seconds_per_step("/cpu:0")
print(f"CPU: {cpu * 1000:.1f} ms a training step")
if any(device.device_type == "GPU" for device in device_lib.list_local_devices()):
    gpu = seconds_per_step("/gpu:0")
    print(f"GPU: {gpu * 1000:.1f} ms a training step, {cpu / gpu:.1f} times as fast")
else:
    print("GPU: TensorFlow uses none")
