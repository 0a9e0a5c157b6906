"""A Booster's methods that write the model out: as a file, a string, a pickle or an export."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._export.function import ExportedFunction, input_matrix, refuse_unclear_codes
from nnboost._model.file import dumps, loads, read_string, to_string
from nnboost._model.predictor import Predictor
from nnboost._utils.files import write_atomically
from nnboost._utils.hardware import Hardware
from nnboost.booster._base import BoosterBase, StrPath
from nnboost.errors import import_extra

if TYPE_CHECKING:
    import torch

#: A copy or a pickle takes the model in another way, and the data not at all.
_NOT_COPIED = ("_finished", "_training", "_hardware", "_explained", "_drifted", "train_set")


class SavingMixin(BoosterBase):
    def save_model(
        self,
        filename: StrPath,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> Self:
        """Write the model to a file. A failed write leaves an earlier file whole.

        Args:
            filename: Where to write. `.nnb` is the usual suffix.
            num_iteration: Rounds to save. None means up to `best_iteration`, and 0 or less all.
            start_iteration: Leave out what the model had learned after this many rounds.
            importance_type: Has no effect: importances are computed when they are asked for.

        Returns:
            This booster.
        """
        write_atomically(filename, self._dumps(self._rounds(num_iteration, start_iteration)))
        return self

    def model_to_string(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> str:
        """Give the model as text.

        Args:
            num_iteration: Rounds to keep, as in `save_model`.
            start_iteration: Rounds to leave out first, as in `save_model`.
            importance_type: Has no effect.

        Returns:
            The base64 of what `save_model` would write.
        """
        return to_string(self._dumps(self._rounds(num_iteration, start_iteration)))

    def model_from_string(self, model_str: str) -> Self:
        """Replace the model with a saved one.

        Args:
            model_str: A string from `model_to_string`.

        Returns:
            This booster.
        """
        self._adopt(read_string(model_str), self._hardware)
        return self

    def to_matrix(self, data: Any) -> NDArray[np.float64]:
        """Read rows as `predict` does, into the matrix that a torch module or an ONNX graph takes.

        Args:
            data: Anything that `predict` takes.

        Returns:
            A row for each, with categories as codes, dates as seconds since 1970, NaN for a missing
            or unseen value, and the entries of any vectors after the last column.
        """
        return input_matrix(self._predictor.schema, data)

    def to_torch(
        self, *, num_iteration: int | None = None, raw_score: bool = False, codes: bool = False
    ) -> "torch.nn.Module":
        """Copy the model into a torch module, which is differentiable in the numeric columns.

        Args:
            num_iteration: Rounds to use, as in `predict`.
            raw_score: Leave out the objective's link.
            codes: Confirm that the categories' codes will come from `to_matrix`. This is needed if
                some are hashed, or are numbers such as 10 and 20, which could pass for codes.

        Returns:
            A module from the tensor of `to_matrix(data)` to what `predict(data)` returns.

        Raises:
            NNBoostError: The model holds trees or reads text.
        """
        from nnboost._export.torch_module import ExportedModule

        function = ExportedFunction.of(self._rounds(num_iteration), raw_score)
        if not codes:
            refuse_unclear_codes(self._predictor.schema)
        return ExportedModule(function).eval()

    def to_onnx(
        self,
        path: StrPath,
        *,
        num_iteration: int | None = None,
        raw_score: bool = False,
        dtype: str | None = None,
        inputs: str | None = None,
    ) -> Self:
        """Write the model as an ONNX file of up to 2 GB. This needs the extra `onnx`, not torch.

        Args:
            path: Where to write.
            num_iteration: Rounds to use, as in `predict`.
            raw_score: Leave out the objective's link.
            dtype: The matrix's type, `"float32"` or `"float64"`. None means the first, unless it
                would round what the model reads, such as dates.
            inputs: `"matrix"` for one input, `features`, as from `to_matrix`. `"columns"` for an
                input of shape (rows,) under each column's name: strings for categories, and
                float64 for numbers and for dates, as seconds since 1970. A column of vectors has
                shape (rows, length). None means columns if the model has categories and no
                `dtype` is given.

        Returns:
            This booster.

        Raises:
            NNBoostError: The model holds trees, reads text, or needs more than `dtype` keeps.
        """
        import_extra("onnx", "onnx")
        from nnboost._export.onnx_file import onnx_bytes

        write_atomically(path, onnx_bytes(self._rounds(num_iteration), raw_score, inputs, dtype))
        return self

    def __getstate__(self) -> dict[str, Any]:
        saved = self._dumps(self._predictor.keeping([self.best_iteration]))
        return self._attributes() | {"_saved": saved, "_n_threads": self._hardware.n_threads}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = dict(state)
        predictor, _ = loads(attributes.pop("_saved"), "The pickle")
        self._adopt(predictor, Hardware(n_threads=attributes.pop("_n_threads")))
        vars(self).update(attributes)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        twin = self._of(self._predictor.without_data(), self._hardware)  # which never changes
        vars(twin).update(copy.deepcopy(self._attributes(), memo))
        return twin

    __copy__ = __deepcopy__

    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_COPIED}

    def _dumps(self, predictor: Predictor) -> bytes:
        return dumps(replace(predictor, notes=self._notes))
