import tensorflow_text as text
from results import expect, value

words = text.WhitespaceTokenizer().tokenize(text.case_fold_utf8(["Tensors  Flow ÜBERALL"]))
expect(
    [word.decode() for word in value(words.flat_values)], ["tensors", "flow", "überall"], "its ops tokenise a sentence"
)
