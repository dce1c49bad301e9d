import tensorflow as tf
import tensorflow_probability as tfp
from results import expect, value

normal = tfp.distributions.Normal(3.0, 1.0)
expect(round(value(normal.log_prob(3.0)), 3), -0.919, "it gives a normal density")
expect(round(value(tf.reduce_mean(normal.sample(4000, seed=1)))), 3, "it draws samples")
