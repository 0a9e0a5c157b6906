"""A model as an ONNX file."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from nnboost._data.schema import Schema
from nnboost._export import tracing as xp
from nnboost._export.function import ExportedFunction, matrix_width
from nnboost._export.strings import category_codes
from nnboost._export.tracing import GRAPH, Graph, Traced, node
from nnboost._model.predictor import Predictor
from nnboost.errors import NNBoostError

#: Only strings need more than the first, which older runtimes and other ones can therefore run.
_OPSETS = {"": 18}
_STRING_OPSETS = {"": 20, "ai.onnx.ml": 3, "com.microsoft": 1}
#: A file is one protocol buffer.
_MOST_BYTES = 2**31 - 1
#: The graph works through a batch in parts of up to this many rows, which bounds its memory.
_PART_ROWS = 256


def onnx_bytes(
    predictor: Predictor, raw_score: bool, inputs: str | None, dtype: str | None
) -> bytes:
    """The file for any number of rows. An option that is None is chosen to suit the model."""
    if inputs not in ("matrix", "columns", None):
        raise NNBoostError(f"inputs must be 'matrix' or 'columns', not {inputs!r}")
    if dtype not in ("float32", "float64", None):
        raise NNBoostError(f"dtype must be 'float32' or 'float64', not {dtype!r}")
    schema, function = predictor.schema, ExportedFunction.of(predictor, raw_score)
    has_categories = bool(schema.vocabularies.keys() - schema.vectors.keys())
    inputs = inputs or ("columns" if has_categories and not dtype else "matrix")
    if inputs == "matrix":
        dtype = dtype or ("float64" if function.needs_float64 else "float32")
        sources = [Traced(np.empty((0, matrix_width(schema)), dtype), "features")]
    else:
        sources = [_column(schema, i) for i in range(len(schema.names))]

    def predict(rows: list[Traced]) -> Traced:
        return function.map(Traced)(rows[0] if inputs == "matrix" else _as_matrix(rows, schema))

    graph = Graph(_unique("_", [source.name[: source.name.rfind("_") + 1] for source in sources]))
    token = GRAPH.set(graph)
    try:
        result = _in_parts(predict, sources, graph)
    finally:
        GRAPH.reset(token)
    output = Traced(result.example, _unique("prediction", [source.name for source in sources]))
    graph.nodes.append(helper.make_node("Identity", [result.name], [output.name]))
    return _serialised(graph, sources, output, schema)


def _unique(name: str, taken: list[str]) -> str:
    return _unique(f"{name}_", taken) if name in taken else name


def _column(schema: Schema, position: int) -> Traced:
    if not (name := schema.names[position]):
        raise NNBoostError(f"Column {position} has no name, which an input in ONNX needs")
    if position in schema.vectors:
        return Traced(np.empty((0, schema.vectors[position])), name)
    return Traced(np.empty(0, object if position in schema.vocabularies else float), name)


def _as_matrix(columns: list[Traced], schema: Schema) -> Traced:
    strings = {i: column for i, column in enumerate(columns) if column.dtype == object}
    coded = (dict(enumerate(columns)) | category_codes(strings, schema.lookups)).values()
    cells = [column[:, None] if column.ndim == 1 else column[:, :1] for column in coded]
    parts = [*cells, *(columns[i] for i in sorted(schema.vectors))]
    return xp.concat([xp.astype(part, np.float64) for part in parts], axis=1)


def _in_parts(
    function: Callable[[list[Traced]], Traced], sources: list[Traced], graph: Graph
) -> Traced:
    """Run the function in a loop. Its parts must be of one size, so a row of padding fills them.

    That row also keeps a part from being empty, which would crash older ONNX Runtimes.
    """

    def integer(op: str, *inputs: Any, **attributes: Any) -> Traced:
        return node(op, inputs, np.zeros((), np.int64), **attributes)

    n_rows = integer("Shape", sources[0], end=1)
    count = integer("Squeeze", n_rows)
    n_parts = integer("Div", count + (_PART_ROWS - 1), _PART_ROWS).clip(min=1)
    size = integer("Div", count + n_parts - 1, n_parts).clip(min=1)
    offsets, graph.n_rows = integer("Range", 0, size, 1), size[None]
    padding = (np.full((1, *s.shape[1:]), "" if s.dtype == object else 0, s.dtype) for s in sources)
    padded = [xp.concat([each, Traced(row)]) for each, row in zip(sources, padding, strict=True)]

    outer, graph.nodes = graph.nodes, []
    index, condition = Traced(0, graph.new_name()), Traced(True, graph.new_name())
    rows = xp.minimum(index * size + offsets, count)
    part = function([node("Gather", [each, rows], each.example[:0]) for each in padded])
    ends = [node("Identity", [condition], True), part]
    body = helper.make_graph(graph.nodes, "part", _typed([index, condition]), _typed(ends, None))
    graph.nodes = outer

    parts = node("Loop", [n_parts, True], part.example[None], body=body)
    return node("Slice", [parts.reshape(part.shape), [0], n_rows, [0]], part.example)


def _typed(values: list[Traced], rows: str | None = "rows") -> list[ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            each.name, helper.np_dtype_to_tensor_dtype(each.dtype), [n or rows for n in each.shape]
        )
        for each in values
    ]


def _serialised(graph: Graph, sources: list[Traced], output: Traced, schema: Schema) -> bytes:
    versions = _STRING_OPSETS if any(each.dtype == object for each in sources) else _OPSETS
    opsets = [helper.make_opsetid(*each) for each in versions.items()]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "nnboost", _typed(sources), _typed([output])),
        producer_name="nnboost",
        ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
        opset_imports=opsets,
    )
    metadata = {
        "feature_names": schema.names,
        "vocabularies": {
            # A list with hashes would lead its user to give those categories as missing.
            schema.names[i]: None if own.hashed else own.categories
            for i, own in schema.lookups.items()
        },
        "dates": [schema.names[schema.numeric[i]] for i in schema.dates],
    }
    if schema.vectors:
        metadata["vectors"] = {schema.names[i]: n for i, n in sorted(schema.vectors.items())}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    # Counted before the arrays are copied in. 64 bytes are ample for an array's name and shape.
    size = model.ByteSize() + sum(array.nbytes + 64 for array in graph.constants.values())
    if size > _MOST_BYTES:
        raise NNBoostError(
            f"The graph needs {size / 2**30:.1f} GB, and an ONNX file holds at most 2 GB. Export "
            "fewer rounds with num_iteration, or a smaller model from Booster.compact"
        )
    model.graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in graph.constants.items()
    )
    return model.SerializeToString()
