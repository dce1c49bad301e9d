import tempfile

import tensorflow as tf
import tensorflow_datasets as tfds
from results import expect

tfds.core.utils.gcs_utils._is_gcs_disabled = True  # It would ask a public bucket about each data set.


class Squares(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict({"square": tf.int64}))

    def _split_generators(self, manager):
        return [tfds.core.SplitGenerator(name="train", gen_kwargs={})]

    def _generate_examples(self):
        return ((number, {"square": number**2}) for number in range(4))


with tempfile.TemporaryDirectory() as folder:
    builder = Squares(data_dir=folder)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    squares = sorted(int(each["square"]) for each in tfds.as_numpy(builder.as_dataset(split="train")))
expect(squares, [0, 1, 4, 9], "it prepares a data set and reads it back")
