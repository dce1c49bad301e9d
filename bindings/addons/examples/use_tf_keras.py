import numpy as np
import tf_keras
from results import expect

x = np.random.RandomState(0).rand(128, 4).astype("float32")
model = tf_keras.Sequential([tf_keras.layers.Dense(1, input_shape=(4,), kernel_initializer="zeros")])
model.compile("sgd", "mean_squared_error")
losses = model.fit(x, x.sum(axis=1), epochs=5, batch_size=8, verbose=0).history["loss"]
expect(losses[-1] < losses[0] / 2, True, "a Keras 2 model trains")
