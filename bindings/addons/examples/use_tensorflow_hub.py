import tempfile

import tensorflow as tf
import tensorflow_hub as hub
from results import expect, value


def doubling():
    x = tf.placeholder(tf.float32, [None])
    hub.add_signature(inputs=x, outputs=2 * x)


with tempfile.TemporaryDirectory() as folder:
    if tf.executing_eagerly():
        module = tf.Module()
        module.__call__ = tf.function(lambda x: 2 * x, input_signature=[tf.TensorSpec([None])])
        tf.saved_model.save(module, folder)
        layer = hub.KerasLayer(folder)
    else:
        layer = hub.Module(hub.create_module_spec(doubling))
    expect(value(layer(tf.constant([1.0, 2.5]))), [2, 5], "it loads a module and calls it")
