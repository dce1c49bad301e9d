import keras_hub
import numpy as np
from results import expect

tokenizer = keras_hub.tokenizers.WordPieceTokenizer(["[UNK]", "tensor", "##s", "flow"], sequence_length=3)
tokens = np.array(tokenizer(["tensors flow"]))
expect(tokens.tolist(), [[1, 2, 3]], "it tokenises a sentence")
bert = keras_hub.models.BertBackbone(vocabulary_size=4, num_layers=1, num_heads=2, hidden_dim=8, intermediate_dim=8)
output = bert({"token_ids": tokens, "segment_ids": 0 * tokens, "padding_mask": 0 * tokens + 1})
expect(tuple(output["sequence_output"].shape), (1, 3, 8), "a small BERT encodes it")
