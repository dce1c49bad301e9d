import tensorflow as tf
from results import expect, value

if tf.config.list_physical_devices("GPU"):
    tf.config.set_soft_device_placement(False)
    with tf.device("GPU:0"):
        product = tf.matmul([[1.0, 2.0]], [[3.0], [4.0]])
    expect(value(product), [[11]], "Apple's GPU multiplies matrices")
else:
    # TensorFlow has loaded the plug-in by now, and a virtual machine has no GPU for it.
    print("skipped: a product on Apple's GPU, since this machine has none")
