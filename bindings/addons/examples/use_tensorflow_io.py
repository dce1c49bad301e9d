import os
import tempfile

import tensorflow_io as tfio
from results import expect, value

with tempfile.TemporaryDirectory() as folder:
    path = os.path.join(folder, "table.csv")
    with open(path, "w") as table:
        table.write("number,square\n2,4\n3,9\n")
    expect(value(tfio.IOTensor.from_csv(path)("square").to_tensor()), [4, 9], "its ops read a CSV file")
