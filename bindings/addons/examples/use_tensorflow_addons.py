import tensorflow as tf
import tensorflow_addons as tfa
from results import expect, value

islands = tfa.image.connected_components(tf.constant([[1, 0, 1], [1, 0, 1]]))
expect(value(islands), [[1, 0, 2], [1, 0, 2]], "its ops label the parts of an image")
