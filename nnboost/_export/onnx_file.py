"""A model as an ONNX file."""

import json
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from nnboost._data.labels import Vocabulary
from nnboost._data.schema import Schema
from nnboost._export import tracing as xp
from nnboost._export.function import ExportedFunction, matrix_width
from nnboost._export.tracing import TAPE, Tape, Traced, node
from nnboost._model.predictor import Predictor
from nnboost.errors import NNBoostError

_OPSETS, _IR_VERSION = {"": 18, "ai.onnx.ml": 3}, 8
#: A file is one protocol buffer.
_MOST_BYTES = 2**31 - 1
#: The graph works through a batch in parts of up to this many rows, which bounds its memory.
_PART_ROWS = 256
#: Up to this many levels are also listed in other letter cases.
_FEW_LEVELS = 1000


def onnx_bytes(predictor: Predictor, raw_score: bool, inputs: str, dtype: str) -> bytes:
    """The file for any number of rows, given as a `matrix` of the type `dtype` or as `columns`."""
    if inputs not in ("matrix", "columns"):
        raise NNBoostError(f"inputs must be 'matrix' or 'columns', not {inputs!r}")
    if dtype not in ("float32", "float64"):
        raise NNBoostError(f"dtype must be 'float32' or 'float64', not {dtype!r}")
    schema, function = predictor.schema, ExportedFunction.of(predictor, raw_score)
    if inputs == "matrix":
        sources = [Traced(np.empty((0, matrix_width(schema)), dtype), "features")]
    else:
        sources = [_column(schema, i) for i in range(len(schema.names))]
    tape = Tape(_unlike("_", [source.name[: source.name.rfind("_") + 1] for source in sources]))
    token = TAPE.set(tape)
    try:
        matrix = sources[0] if inputs == "matrix" else _as_matrix(sources, schema)
        result = _in_parts(function.map(Traced), matrix, tape)
    finally:
        TAPE.reset(token)
    output = Traced(result.example, _unlike("prediction", [source.name for source in sources]))
    tape.nodes.append(helper.make_node("Identity", [result.name], [output.name]))
    return _serialised(tape, sources, output, schema)


def _unlike(name: str, taken: list[str]) -> str:
    return _unlike(f"{name}_", taken) if name in taken else name


def _column(schema: Schema, position: int) -> Traced:
    if not (name := schema.names[position]):
        raise NNBoostError(f"Column {position} has no name, which an input in ONNX needs")
    if position in schema.text:
        raise NNBoostError(
            f"Column {name!r} is read as text, and a graph cannot split that into words. Export "
            "with inputs='matrix', or train with text_feature=False to read it as a category"
        )
    if position in schema.vectors:
        return Traced(np.empty((0, schema.vectors[position])), name)
    return Traced(np.empty(0, object if position in schema.vocabularies else float), name)


def _as_matrix(columns: list[Traced], schema: Schema) -> Traced:
    coded = (
        _codes(c, schema.lookups[i]) if c.dtype == object else c for i, c in enumerate(columns)
    )
    cells = [column[:, None] if column.ndim == 1 else column[:, :1] for column in coded]
    return xp.concat([*cells, *(columns[i] for i in sorted(schema.vectors))], axis=1)


def _codes(strings: Traced, vocabulary: Vocabulary) -> Traced:
    """Each string's code, or −1. A graph cannot parse, so it lists the usual spellings."""
    spellings: dict[Any, None] = {"": None}  # ONNX Runtime needs at least one
    for label in vocabulary.labels:
        if isinstance(label, str):
            usual = [label, *(unicodedata.normalize(form, label) for form in ("NFC", "NFD"))]
            if len(vocabulary.labels) <= _FEW_LEVELS:
                usual += [label.lower(), label.upper(), label.title()]
        else:
            usual = [str(label), str(label).lower(), str(float(label))]
        spellings.update(dict.fromkeys(usual))
    keys = list(spellings)
    codes = vocabulary.codes(keys, np.arange(len(keys))).tolist()
    table = {"keys_strings": keys, "values_int64s": codes, "default_int64": -1}
    found = node("LabelEncoder", [strings], np.empty(0, np.int64), domain="ai.onnx.ml", **table)
    return xp.astype(found, np.float64)


def _in_parts(function: Callable[[Traced], Traced], matrix: Traced, tape: Tape) -> Traced:
    """Run the function in a loop. Its parts must be of one size, so a spare row fills them up.

    That row also keeps a part from being empty, which would crash older ONNX Runtimes.
    """

    def integer(op: str, *inputs: Any, **attributes: Any) -> Traced:
        return node(op, inputs, np.zeros((), np.int64), **attributes)

    n_rows = integer("Shape", matrix, end=1)
    count = integer("Squeeze", n_rows)
    n_parts = integer("Div", count + (_PART_ROWS - 1), _PART_ROWS).clip(min=1)
    size = integer("Div", count + n_parts - 1, n_parts).clip(min=1)
    offsets, tape.n_rows = integer("Range", 0, size, 1), size[None]
    matrix = xp.concat([matrix, Traced(np.zeros((1, matrix.shape[1]), matrix.dtype))])

    outer, tape.nodes = tape.nodes, []
    index, goes_on = Traced(0, tape.new_name()), Traced(True, tape.new_name())
    rows = xp.minimum(index * size + offsets, count)
    part = function(node("Gather", [matrix, rows], matrix.example[:0]))
    ends = [node("Identity", [goes_on], True), part]
    body = helper.make_graph(tape.nodes, "part", _typed([index, goes_on]), _typed(ends, None))
    tape.nodes = outer

    parts = node("Loop", [n_parts, True], part.example[None], body=body)
    return node("Slice", [parts.reshape(part.shape), [0], n_rows, [0]], part.example)


def _typed(values: list[Traced], rows: str | None = "rows") -> list[ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            each.name, helper.np_dtype_to_tensor_dtype(each.dtype), [n or rows for n in each.shape]
        )
        for each in values
    ]


def _serialised(tape: Tape, sources: list[Traced], output: Traced, schema: Schema) -> bytes:
    model = helper.make_model(
        helper.make_graph(tape.nodes, "nnboost", _typed(sources), _typed([output])),
        producer_name="nnboost",
        ir_version=_IR_VERSION,
        opset_imports=[
            helper.make_opsetid(domain, _OPSETS[domain])
            for domain in sorted({each.domain for each in tape.nodes})
        ],
    )
    metadata = {
        "feature_names": schema.names,
        "vocabularies": {schema.names[i]: labels for i, labels in schema.vocabularies.items()},
        "dates": [schema.names[schema.numeric[i]] for i in schema.dates],
    }
    if schema.vectors:
        metadata["vectors"] = {schema.names[i]: n for i, n in sorted(schema.vectors.items())}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    # Counted before the arrays are copied in. 64 bytes are ample for an array's name and shape.
    size = model.ByteSize() + sum(array.nbytes + 64 for array in tape.constants.values())
    if size > _MOST_BYTES:
        raise NNBoostError(
            f"The graph needs {size / 2**30:.1f} GB, and an ONNX file holds at most 2 GB. Export "
            "fewer rounds with num_iteration, or a smaller model from Booster.compact"
        )
    model.graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in tape.constants.items()
    )
    return model.SerializeToString()
