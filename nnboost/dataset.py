"""The Dataset, with LightGBM's signature and methods."""

import copy
import os
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._compat.tables import dataset_state
from nnboost._data import binary, sources
from nnboost._data.categories import Category
from nnboost._data.contents import DatasetContents
from nnboost._data.fields import FIELDS, checked, field_named
from nnboost._data.names import checked_names, default_names
from nnboost._data.options import DATA_PARAMS, data_options, find_columns, find_text_columns
from nnboost._data.row_index import without_row_index
from nnboost._data.schema import Schema
from nnboost._data.tables import TYPED, Sequence, Table
from nnboost.errors import NNBoostError
from nnboost_adapters import lightgbm, xgboost
from nnboost_adapters.rows import ForeignDataset

__all__ = ["Dataset", "Sequence"]


class Dataset:
    """Rows to train or validate on, with their labels.

    Nothing is read or checked until it is needed, or until `construct`. The data is neither copied
    nor changed, so do not change it while the Dataset is in use.

    Args:
        data: The features: a numpy array, a pandas, polars or Arrow table, a scipy sparse matrix,
            a list of rows, a dict of columns, a `Sequence`, or a list of Sequences or arrays. Or
            the path of a CSV, TSV, xlsx, parquet or LibSVM file, or of one from `save_binary`.
        label: What is to be predicted, of shape (rows,) or (rows, outputs). For a file, it is by
            default the column that `label_column` names, or else the first.
        reference: For a validation set, the training set. Its names and data parameters apply
            where this Dataset has none.
        weight: Each row's weight, zero or more.
        group: For ranking, the number of rows in each query, in the order of the rows.
        init_score: Raw scores that training starts from, of shape (rows,) or (rows, outputs).
        feature_name: The columns' names, or "auto" for the table's own.
        categorical_feature: Names or positions of the categorical columns, or "auto" for those
            with unordered categories. Strings are categorical unless they hold numbers or dates.
        params: Parameters that say how data is read, such as `header` or `label_column`.
        free_raw_data: Whether `data` becomes None on construction, so that `get_data` fails. The
            Dataset still refers to the rows, so this frees no memory that training needs.
        position: For ranking, the position at which each row was shown.
        text_feature: Names or positions of the columns to learn from by their words, or "auto" for
            those that read as prose or as dirty names. False, "none" or an empty list means none.
        holdout_group: An id for each row, such as its customer's. Rows with one id stay in one
            fold when training holds rows out for its own validation.
        label_lower_bound: For a survival objective, the earliest time of each row's event.
        label_upper_bound: The latest, which is infinite for a row that is right-censored. The two
            bounds take the place of `label`.

    Example:
        >>> import nnboost, pandas as pd
        >>> flats = pd.DataFrame({"area": [45, 80, 62], "town": ["Bern", "Chur", "Bern"]})
        >>> train_set = nnboost.Dataset(flats, label=[310, 420, 395])
        >>> train_set
        <Dataset: 3 rows, 2 columns, with label>
        >>> train_set.get_feature_name()
        ['area', 'town']
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        reference: "Dataset | None" = None,
        weight: Any = None,
        group: Any = None,
        init_score: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        params: dict[str, Any] | None = None,
        free_raw_data: bool = True,
        position: Any = None,
        *,
        text_feature: Any = "auto",
        holdout_group: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
    ) -> None:
        self.data = data
        self.label = label
        self.reference = reference
        self.weight = weight
        self.group = group
        self.init_score = init_score
        self.feature_name = feature_name
        self.categorical_feature = categorical_feature
        self.params = copy.deepcopy(params)
        self.free_raw_data = free_raw_data
        self.position = position
        self.text_feature = text_feature
        self.holdout_group = holdout_group
        self.label_lower_bound = label_lower_bound
        self.label_upper_bound = label_upper_bound
        self.used_indices: list[int] | None = None
        #: Counts the changes to fields, so that a booster can see that it must read them again.
        self.version = 0
        self._table: Table | None = None
        self._training_options: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_table": self._table and self._table.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dataset_state(state)
        vars(self).update(state, _table=state["_table"] and Table.from_state(state["_table"]))

    def __repr__(self) -> str:
        shape = zip(self._shape(), ("rows", "columns"), strict=False)
        parts = [f"{count:,} {what}" for count, what in shape]
        if self._table is None and sources.is_path(self.data):
            parts.append(f"the file {os.fspath(self.data)!r}")
        if fields := self._field_names():
            parts.append(f"with {', '.join(fields)}")
        return f"<{type(self).__name__}: {', '.join(parts) or 'not constructed'}>"

    def construct(self) -> Self:
        """Read the data, and check it and the fields. Training does this itself.

        Returns:
            This Dataset.

        Raises:
            NNBoostError: The data or a field cannot be used. The Dataset is then unchanged.
        """
        return self._construct(None)

    def _construct(self, schema: Schema | None) -> Self:
        """Construct. A file's cells are read as `schema` says, or else as the reference's were."""
        if self._table is not None:
            return self
        if self.reference is not None and not hasattr(self.reference, "get_label"):
            raise TypeError("Reference dataset should be None or dataset instance")
        loaded = self._load(schema)
        table = loaded.table
        if table.n_rows == 0 or table.n_columns == 0:
            raise NNBoostError(
                f"The data is empty: it has {table.n_rows} rows and {table.n_columns} columns"
            )
        given = {field: values for field in FIELDS if (values := getattr(self, field)) is not None}
        found = loaded.fields | given
        fields = {field: checked(field, found.get(field), table.n_rows) for field in FIELDS}
        names = self._names(
            loaded.names if _is_auto(self.feature_name) else self.feature_name, table
        )
        categorical = _or_saved(self.categorical_feature, loaded.categorical)
        text = _or_saved(self.text_feature, loaded.text)
        self._categorical(categorical, names, table)
        find_text_columns(text, names, table.names)
        # Only now is anything changed, so a Dataset that failed can be mended and tried again.
        vars(self).update(fields)
        self.feature_name, self.categorical_feature, self._table = names, categorical, table
        self.text_feature = text
        if self.free_raw_data:
            self.data = None
        return self

    def create_valid(
        self,
        data: Any,
        label: Any = None,
        weight: Any = None,
        group: Any = None,
        init_score: Any = None,
        params: dict[str, Any] | None = None,
        position: Any = None,
    ) -> "Dataset":
        """Make a validation set whose reference is this Dataset.

        Args:
            data: The features, in any form that `Dataset` takes.
            label: The labels.
            weight: Each row's weight.
            group: For ranking, the number of rows in each query.
            init_score: Raw scores that the model's scores are added to.
            params: Parameters that say how data is read. By default, those of this Dataset.
            position: For ranking, the position at which each row was shown.

        Returns:
            The new Dataset, not yet constructed.

        Example:
            >>> import nnboost
            >>> train_set = nnboost.Dataset([[1, 2], [3, 4]], [0, 1], feature_name=["a", "b"])
            >>> train_set.create_valid([[5, 6]], [1]).get_feature_name()
            ['a', 'b']
        """
        return Dataset(
            data,
            label,
            self,
            weight,
            group,
            init_score,
            params=params,
            free_raw_data=self.free_raw_data,
            position=position,
        )

    def subset(self, used_indices: Any, params: dict[str, Any] | None = None) -> "Dataset":
        """Select rows, without copying them.

        Args:
            used_indices: The rows' numbers. The rows keep the order that they have here.
            params: Parameters that say how data is read. By default, those of this Dataset.

        Returns:
            A Dataset of those rows, with their labels and other fields.

        Example:
            >>> import nnboost
            >>> nnboost.Dataset([[1], [2], [3]], [10, 20, 30]).subset([2, 0]).get_label().tolist()
            [10.0, 30.0]
        """
        part = Dataset(
            None,
            reference=self,
            feature_name=self.feature_name,
            categorical_feature=self.categorical_feature,
            params=self.params if params is None else params,
            free_raw_data=self.free_raw_data,
            text_feature=self.text_feature,
        )
        rows = np.asarray(used_indices)
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise TypeError(f"used_indices must be a list of row numbers, not of {rows.dtype}")
        part.used_indices = np.sort(rows).tolist()
        return part

    def save_binary(self, filename: str | os.PathLike[str]) -> Self:
        """Save the rows and fields in one file, which `Dataset(filename)` reads.

        Args:
            filename: Where to write. A file that is there is replaced only by a complete one.

        Returns:
            This Dataset.
        """
        binary.save(filename, self._contents())
        return self

    def add_features_from(self, other: "Dataset") -> Self:
        """Append a copy of the columns of a Dataset with the same rows. Both must be constructed.

        Args:
            other: The Dataset whose columns are added. A name that is already taken gets a prefix,
                as in `D2_area`.

        Returns:
            This Dataset.
        """
        if self._table is None or other._table is None:
            raise NNBoostError(
                "Both source and target Datasets must be constructed before adding features"
            )
        joined = self._contents().join(other._contents())
        self._table, self.feature_name = joined.table, joined.names
        if joined.categorical is not None:
            self.categorical_feature = sorted(joined.categorical)
        if joined.text is not None:
            self.text_feature = sorted(joined.text)
        self.data = sources.join_columns(self.data, other.data)
        return self

    def get_field(self, field_name: str) -> NDArray[Any] | None:
        """Return a field of a constructed Dataset.

        Args:
            field_name: "label", "weight", "init_score", "group" (or "query"), "position",
                "holdout_group", "label_lower_bound" or "label_upper_bound".

        Returns:
            Its values, or None if it is not set. For "group" they are the boundaries of the
            queries, as in LightGBM, where `get_group` gives their sizes.

        Example:
            >>> import nnboost
            >>> dataset = nnboost.Dataset([[1], [2], [3]], group=[2, 1]).construct()
            >>> dataset.get_field("group").tolist()
            [0, 2, 3]
        """
        if self._table is None:
            raise NNBoostError(f"Cannot get {field_name} before construct Dataset")
        values = getattr(self, field_named(field_name))
        if field_named(field_name) == "group" and values is not None:
            return np.concatenate([[0], np.cumsum(values)]).astype(np.int32)
        return values

    def set_field(self, field_name: str, data: Any) -> Self:
        """Set a field.

        Args:
            field_name: "label", "weight", "init_score", "group" (or "query"), "position",
                "holdout_group", "label_lower_bound" or "label_upper_bound".
            data: Its values, as `Dataset` takes them, or None to remove it.

        Returns:
            This Dataset.
        """
        field = field_named(field_name)
        setattr(self, field, checked(field, data, self._table.n_rows) if self._table else data)
        self.version += 1
        return self

    def get_label(self) -> Any:
        """Return the labels.

        Returns:
            Shape (rows,) or (rows, outputs): float32 where that loses nothing, else float64.
            None if there are none. Until the Dataset is constructed, they are as they were given.
        """
        return self._get("label")

    def get_weight(self) -> Any:
        """Return the rows' weights.

        Returns:
            Shape (rows,). Weights that are all 1 count as none.
            None if there are none. Until the Dataset is constructed, they are as they were given.
        """
        return self._get("weight")

    def get_init_score(self) -> Any:
        """Return the raw scores that training starts from.

        Returns:
            Shape (rows,) or (rows, outputs), in float64.
            None if there are none. Until the Dataset is constructed, they are as they were given.
        """
        return self._get("init_score")

    def get_group(self) -> Any:
        """Return the sizes of the queries.

        Returns:
            The number of rows in each query.
            None if there are none. Until the Dataset is constructed, they are as they were given.
        """
        return self._get("group")

    def get_position(self) -> Any:
        """Return the positions at which the rows of a query were shown.

        Returns:
            Whole numbers of shape (rows,).
            None if there are none. Until the Dataset is constructed, they are as they were given.
        """
        return self._get("position")

    def set_label(self, label: Any) -> Self:
        """Set the labels.

        Args:
            label: Numbers of shape (rows,) or (rows, outputs). None removes them.

        Returns:
            This Dataset.
        """
        return self.set_field("label", label)

    def set_weight(self, weight: Any) -> Self:
        """Set the rows' weights.

        Args:
            weight: A number for each row, zero or more. None removes them.

        Returns:
            This Dataset.
        """
        return self.set_field("weight", weight)

    def set_init_score(self, init_score: Any) -> Self:
        """Set the raw scores that training starts from.

        Args:
            init_score: Numbers of shape (rows,) or (rows, outputs). None removes them.

        Returns:
            This Dataset.
        """
        return self.set_field("init_score", init_score)

    def set_group(self, group: Any) -> Self:
        """Set the queries for ranking.

        Args:
            group: The number of rows in each query, in the order of the rows. None removes them.

        Returns:
            This Dataset.
        """
        return self.set_field("group", group)

    def set_position(self, position: Any) -> Self:
        """Set the positions at which the rows of a query were shown.

        Args:
            position: A whole number for each row. None removes them.

        Returns:
            This Dataset.
        """
        return self.set_field("position", position)

    def set_feature_name(self, feature_name: Any) -> Self:
        """Name the columns.

        Args:
            feature_name: A different name for each column. "auto" changes nothing.

        Returns:
            This Dataset.
        """
        if not _is_auto(feature_name):
            table = self._table
            self.feature_name = (
                checked_names(feature_name, table.n_columns) if table else feature_name
            )
        return self

    def set_categorical_feature(self, categorical_feature: Any) -> Self:
        """Say which columns are categorical.

        Args:
            categorical_feature: Their names or positions. "auto" changes nothing.

        Returns:
            This Dataset.
        """
        if not _is_auto(categorical_feature):
            if self._table is not None:
                self._categorical(categorical_feature, self.feature_name, self._table)
            self.categorical_feature = categorical_feature
        return self

    def set_reference(self, reference: "Dataset") -> Self:
        """Make another Dataset the reference, and take its names and categorical columns.

        Args:
            reference: The Dataset to follow, usually the training set.

        Returns:
            This Dataset.
        """
        self.set_feature_name(reference.feature_name)
        self.set_categorical_feature(reference.categorical_feature)
        if self.used_indices is None and not self.get_ref_chain() & reference.get_ref_chain():
            self.reference = reference
        return self

    def get_data(self) -> Any:
        """Return the data of a Dataset that was constructed with `free_raw_data=False`.

        Returns:
            The object that was given as `data`. For a subset, a copy of its rows.
        """
        if self._table is None:
            raise NNBoostError("Cannot get data before construct Dataset")
        if self.data is None and self.used_indices is not None and self.reference is not None:
            self.data = sources.take_rows(self.reference.get_data(), self.used_indices)
        if self.data is None:
            raise NNBoostError(
                "Cannot call `get_data` after freed raw data, set free_raw_data=False when "
                "construct Dataset to avoid this."
            )
        return self.data

    def get_feature_name(self) -> list[str]:
        """Return the columns' names, constructing the Dataset if need be.

        Returns:
            A name for each column. Columns with none are `Column_0`, `Column_1` and so on.
        """
        return list(self.construct().feature_name)

    def get_params(self) -> dict[str, Any]:
        """Return the parameters that concern data.

        Returns:
            Those entries of `params` that say how data is read, or how LightGBM would bin it.
        """
        return {key: value for key, value in (self.params or {}).items() if key in DATA_PARAMS}

    def get_ref_chain(self, ref_limit: int = 100) -> set["Dataset"]:
        """Follow the chain of references.

        Args:
            ref_limit: The most Datasets to return.

        Returns:
            This Dataset, its reference, that one's reference, and so on.
        """
        chain: set[Dataset] = set()
        link: Dataset | None = self
        while isinstance(link, Dataset) and link not in chain and len(chain) < ref_limit:
            chain.add(link)
            link = link.reference
        return chain

    def num_data(self) -> int:
        """Count the rows, constructing the Dataset if need be.

        Returns:
            The number of rows.
        """
        return self._constructed().n_rows

    def num_feature(self) -> int:
        """Count the columns, constructing the Dataset if need be.

        Returns:
            The number of columns.
        """
        return self._constructed().n_columns

    def feature_num_bin(self, feature: int | str) -> int:
        """Count a column's distinct values. nnboost does not merge them into bins.

        Args:
            feature: The column's position or name.

        Returns:
            The number of distinct values, with missing as one of them.
        """
        table = self._constructed()
        (position,) = find_columns("feature", [feature], self.feature_name)
        index, distinct = table.factorize(slice(None), position)
        return len(distinct) + bool((index < 0).any())

    @property
    def pandas_categorical(self) -> list[list[Category]] | None:
        """The categories of each column that has a categorical type, once constructed."""
        table = self._table
        if table is None or table.names is None:
            return None
        return [table.declared(i) for i, kind in enumerate(table.kinds) if kind in TYPED]

    def _update_params(self, params: dict[str, Any] | None) -> Self:
        """Take the data parameters of a call to `train`, in place of an earlier call's."""
        self._training_options = data_options(params)
        return self

    def _contents(self) -> DatasetContents:
        """Construct, and return what a schema is fitted on."""
        table, options = self._constructed(), self._options()
        if options.get("zero_as_missing") or options.get("use_missing") is False:
            table = copy.copy(table)
            table.conventions = replace(table.conventions, missing_is_zero=True)
        categorical = self._categorical(self.categorical_feature, self.feature_name, table)
        fields = {field: getattr(self, field) for field in FIELDS}
        return DatasetContents(table, fields, self.feature_name, categorical, self._text(table))

    def _shape(self) -> tuple[int, ...]:
        """Return the numbers of rows and columns, as far as they show without constructing."""
        if self._table is not None:
            return self._table.n_rows, self._table.n_columns
        if self.used_indices is not None and self.reference is not None:
            return len(self.used_indices), *self.reference._shape()[1:]
        return sources.peek_shape(self.data)

    def _field_names(self) -> list[str]:
        is_lazy_subset = self._table is None and self.used_indices is not None
        inherited = self.reference._field_names() if self.reference and is_lazy_subset else []
        return [name for name in FIELDS if name in inherited or getattr(self, name) is not None]

    def _constructed(self) -> Table:
        table = self.construct()._table
        assert table is not None
        return table

    def _get(self, field: str) -> Any:
        if self.used_indices is not None:
            self.construct()
        return getattr(self, field)

    def _options(self) -> dict[str, Any]:
        inherited = self.reference._options() if isinstance(self.reference, Dataset) else {}
        return inherited | self._own_options()

    def _own_options(self) -> dict[str, Any]:
        return data_options(self.params) | self._training_options

    def _names(self, given: Any, table: Table) -> list[str]:
        """Return the names given, else the table's, else the reference's, else `Column_0`, ..."""
        given = table.names if given is None else given
        inherited: Any = getattr(self.reference, "feature_name", None)
        if given is None and not _is_auto(inherited) and len(inherited) == table.n_columns:
            given = inherited
        return (
            default_names(table.n_columns)
            if given is None
            else checked_names(given, table.n_columns)
        )

    def _categorical(self, given: Any, names: list[str], table: Table) -> frozenset[int] | None:
        typed = []
        if _is_auto(given):  # the parameter only adds to what the columns' types say
            given = self._own_options().get("categorical_feature")
            if given is None:
                return None
            typed = DatasetContents(table).categorical_positions()
        return frozenset(typed + find_columns("categorical_feature", given, names, table.names))

    def _text(self, table: Table) -> frozenset[int] | None:
        """Find the text columns by the argument, else the parameter, else the reference."""
        given, parent = self.text_feature, self.reference
        if _is_auto(given):
            given = self._own_options().get("text_feature")
        if given is None and isinstance(parent, Dataset) and not _is_auto(parent.text_feature):
            theirs = {parent.feature_name[i] for i in parent._contents().text or ()}
            given = [name for name in self.feature_name if name in theirs]
        return find_text_columns(given, self.feature_name, table.names)

    def _load(self, schema: Schema | None) -> DatasetContents:
        parent = self.reference if isinstance(self.reference, Dataset) else None
        if self.used_indices is not None and parent is not None:
            return parent._contents().take(np.array(self.used_indices, np.int64))
        if not sources.is_path(self.data):
            return DatasetContents(without_row_index(sources.as_table(self.data)))
        from nnboost._data import dataset_files  # a server that reads no file stays light

        listed = {
            "categorical_feature": self.categorical_feature,
            "text_feature": self.text_feature,
        }
        options = self._options() | {
            name: each for name, each in listed.items() if not _is_auto(each)
        }
        names = None if _is_auto(self.feature_name) else list(self.feature_name)
        reference = schema or (None if parent is None else parent._contents())
        has_label = self.label is not None or self.label_lower_bound is not None
        return dataset_files.load(self.data, options, names, has_label, reference)


def is_dataset(value: object) -> bool:
    """Whether `as_dataset` takes it, without the cost of converting it."""
    return isinstance(value, Dataset) or lightgbm.is_dataset(value) or xgboost.is_dmatrix(value)


def as_dataset(data: Any) -> Dataset:
    """Return a Dataset as it is, or a new one with the rows of a lightgbm.Dataset or a DMatrix."""
    if isinstance(data, Dataset):
        return data
    if (foreign := sources.read_foreign(data)) is None:
        raise TypeError(f"Training only accepts Dataset object, got '{type(data).__name__}'")
    dataset = _from_foreign(foreign)
    # Scripts hang values on a Dataset, for their own objective or metric to find.
    for name, value in vars(data).items():
        if not (name.startswith("_") or hasattr(dataset, name)):
            setattr(dataset, name, value)
    return dataset


def _from_foreign(foreign: ForeignDataset) -> Dataset:
    if foreign.parent is None:
        names, categorical = foreign.feature_name, foreign.categorical_feature
        dataset = Dataset(foreign.data, feature_name=names, categorical_feature=categorical)
        dataset.params, dataset.free_raw_data = data_options(foreign.params), False
    else:
        dataset = _from_foreign(foreign.parent).subset(foreign.used_indices)
    vars(dataset).update(foreign.fields)
    return dataset


def _is_auto(setting: object) -> bool:
    return setting is None or (isinstance(setting, str) and setting == "auto")


def _or_saved(setting: Any, saved: frozenset[int] | None) -> Any:
    return sorted(saved) if _is_auto(setting) and saved is not None else setting
