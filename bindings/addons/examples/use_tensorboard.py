import json
import tempfile
import time
import urllib.request

import tensorflow as tf
from results import expect
from tensorboard import program

PATIENCE_SECONDS = 60
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def page(address):
    """The server reads the log in the background."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return direct.open(address).read().decode()
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


with tempfile.TemporaryDirectory() as folder:
    if tf.executing_eagerly():
        writer = tf.summary.create_file_writer(folder)
        with writer.as_default():
            tf.summary.scalar("loss", 0.5, step=1)
    else:
        writer = tf.summary.FileWriter(folder)
        writer.add_summary(tf.Summary(value=[tf.Summary.Value(tag="loss", simple_value=0.5)]), 1)
    writer.close()
    server = program.TensorBoard()
    server.configure(["tensorboard", "--logdir", folder, "--host", "127.0.0.1", "--port", "0"])
    address = server.launch().rstrip("/")
    expect("TensorBoard" in page(address), True, "it serves its page")
    points = json.loads(page(address + "/data/plugin/scalars/scalars?run=.&tag=loss"))
    expect([point[1:] for point in points], [[1, 0.5]], "it shows a scalar that TensorFlow logged")
