"""A model as an ONNX file."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nnboost._export.torch_module import PredictorModule
from nnboost._model.predictor import Predictor
from nnboost._utils.files import write_atomically
from nnboost.errors import NNBoostError, import_extra

_OPSET = 18
_INPUT_TYPES = {"float32": torch.float32, "float64": torch.float64}


def to_onnx(
    predictor: Predictor, raw_score: bool, path: str | os.PathLike[str], dtype: str
) -> None:
    """Write the graph of the torch module, for any number of rows of the type `dtype`."""
    if dtype not in _INPUT_TYPES:
        raise NNBoostError(f"dtype must be 'float32' or 'float64', not {dtype!r}")
    import_extra("onnxscript", "onnx")
    schema = predictor.schema
    with _quiet_exporter():
        program = torch.onnx.export(
            PredictorModule(predictor, raw_score).eval(),
            (torch.zeros(3, len(schema.names), dtype=_INPUT_TYPES[dtype]),),
            input_names=["features"],
            output_names=["prediction"],
            dynamic_shapes=({0: torch.export.Dim("rows")},),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    metadata = {
        "feature_names": schema.names,
        "vocabularies": {schema.names[i]: labels for i, labels in schema.vocabularies.items()},
        "dates": [schema.names[schema.numeric[i]] for i in schema.dates],
    }
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    write_atomically(path, program.model_proto.SerializeToString())


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter reports on torch's own insides, about which our caller can do nothing."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)
