"""From a column of texts to the counts of a CountVectorizer, or the weights of a TfidfVectorizer."""

import numpy as np
from onnx import TensorProto
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from .graph import Graph
from .table import Table

DEFAULT_ONLY = ("input", "analyzer", "preprocessor", "tokenizer", "strip_accents", "token_pattern")
WORD = r"[\pL\pN_]{2,}"  # the default token pattern, \b\w\w+\b, for RE2, in which \w is only ASCII


def vectorize(vectorizer: CountVectorizer, table: Table) -> Table:
    _check_settings(vectorizer)
    graph = table.graph
    X = graph.on_rows(table.text(0), np.array([[""]], object), lambda texts: _counts(graph, vectorizer, texts))
    if vectorizer.binary:
        X = graph.add("Min", X, 1.0)
    if isinstance(vectorizer, TfidfVectorizer):
        if vectorizer.sublinear_tf:  # 1 + log(count), and 0 for a count of 0
            X = graph.add("Add", graph.add("Min", X, 1.0), graph.add("Log", graph.add("Max", X, 1.0)))
        if vectorizer.use_idf:
            X = graph.add("Mul", X, vectorizer.idf_)
        if vectorizer.norm is not None:
            norms = graph.sum(X) if vectorizer.norm == "l1" else graph.add("Sqrt", graph.sum(graph.add("Mul", X, X)))
            X = graph.add("Div", X, graph.add("Max", norms, np.finfo(float).tiny))
    return Table(graph, [X], len(vectorizer.vocabulary_))


def _check_settings(vectorizer: CountVectorizer) -> None:
    defaults = CountVectorizer()
    changed = [name for name in DEFAULT_ONLY if getattr(vectorizer, name) != getattr(defaults, name)]
    if vectorizer.stop_words is not None and vectorizer.ngram_range[1] > 1:  # single ones are not in the vocabulary
        changed += ["stop_words", "ngram_range"]
    if changed:
        settings = ", ".join(f"{name}={getattr(vectorizer, name)!r}" for name in changed)
        raise ValueError(f"closs.onnx.export cannot express {type(vectorizer).__name__}({settings}).")


def _counts(graph: Graph, vectorizer: CountVectorizer, texts: str) -> str:
    """Standard ONNX cannot split a text by a pattern, so this takes onnxruntime's own Tokenizer."""
    vocabulary, (shortest, longest) = vectorizer.vocabulary_, vectorizer.ngram_range
    texts = graph.add("Reshape", texts, [-1])
    if vectorizer.lowercase:  # every system has the "C" locale, which changes the case of ASCII letters only
        is_ascii = all(letter.isascii() or letter == letter.upper() for letter in set("".join(vocabulary)))
        texts = graph.add("StringNormalizer", texts, case_change_action="LOWER", locale="C" if is_ascii else "C.UTF-8")
    # The marks at both ends of each text keep the table from being empty when no text has a word.
    words = graph.add("Tokenizer", texts, domain="com.microsoft", tokenexp=WORD, mark=1, mincharnum=1, pad_value="#")
    terms = sorted((term.split(" ") for term in vocabulary), key=len)
    lengths = [len(term) for term in terms]
    counts = graph.add(
        "TfIdfVectorizer",
        words,
        mode="TF",
        min_gram_length=shortest,
        max_gram_length=longest,
        max_skip_count=0,
        pool_strings=[word for term in terms for word in term],
        ngram_counts=[sum(length for length in lengths if length < n) for n in range(1, max(longest, lengths[-1]) + 1)],
        ngram_indexes=[int(vocabulary[" ".join(term)]) for term in terms],
    )
    return graph.add("Cast", counts, to=TensorProto.DOUBLE)
