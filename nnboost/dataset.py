"""The Dataset, with LightGBM's signature and methods."""

import copy
import os
from collections import Counter
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nnboost._data import raw, storage
from nnboost._data.fields import FIELDS, checked, subset_of
from nnboost._data.labels import Label
from nnboost._data.options import BINNING_PARAMS, DATA_PARAMS, data_options, find_columns
from nnboost._data.schema import default_names
from nnboost._data.sources import as_table, foreign_rows, is_path
from nnboost._data.survey import Source
from nnboost._data.tables import LABELLED, TYPED, Sequence, SideBySide, Subset, Table
from nnboost.errors import NNBoostError, nearest
from nnboost_adapters.rows import Rows

__all__ = ["Dataset", "Sequence"]

_DATASET_CLASSES = {("nnboost", "Dataset"), ("lightgbm", "Dataset"), ("xgboost", "DMatrix")}


class Dataset:
    """Rows to train or validate on, with their labels.

    `data` is a numpy array, a pandas, polars or Arrow table, a scipy sparse matrix, a list, a
    `Sequence` or a file's path. It is neither copied nor changed, so do not change it while the
    Dataset is in use. `label` and `init_score` may have several columns. `group` holds the number
    of rows in each query. `categorical_feature` lists names or positions; with "auto", columns of
    text and unordered categories are categorical.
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
        self.used_indices: list[int] | None = None
        #: Counts the changes to fields, so that a booster can see that it must read them again.
        self.version = 0
        self._table: Table | None = None
        self._training_options: dict[str, Any] = {}

    def construct(self) -> Self:
        """Read and check everything. Training does this itself."""
        if self._table is not None:
            return self
        if self.reference is not None and not hasattr(self.reference, "get_label"):
            raise TypeError("Reference dataset should be None or dataset instance")
        loaded = self._load()
        table = loaded.table
        if table.n_rows == 0 or table.n_columns == 0:
            raise NNBoostError(
                f"The data is empty: it has {table.n_rows} rows and {table.n_columns} columns"
            )
        fields = {}
        for field in FIELDS:
            given = getattr(self, field)
            values = loaded.fields.get(field) if given is None else given
            fields[field] = checked(field, values, table.n_rows)
        given_names = loaded.names if _is_auto(self.feature_name) else self.feature_name
        names = _checked_names(self._or_inherited(given_names, table), table)
        categorical = self.categorical_feature
        if _is_auto(categorical) and loaded.categorical is not None:
            categorical = loaded.categorical
        self._categorical(categorical, names, table)
        # Only now is anything changed, so a Dataset that failed can be mended and tried again.
        vars(self).update(fields)
        self.feature_name, self.categorical_feature, self._table = names, categorical, table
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
        """Make a validation set that refers to this Dataset."""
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
        """Select rows, without copying them. They keep the order that they have here."""
        part = Dataset(
            None,
            reference=self,
            feature_name=self.feature_name,
            categorical_feature=self.categorical_feature,
            params=self.params if params is None else params,
            free_raw_data=self.free_raw_data,
        )
        rows = np.asarray(used_indices)
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise TypeError(f"used_indices must be a list of row numbers, not of {rows.dtype}")
        part.used_indices = np.sort(rows).tolist()
        return part

    def save_binary(self, filename: str | os.PathLike[str]) -> Self:
        """Save rows and fields in one file, which `Dataset(filename)` reads."""
        source = self._source()
        storage.save(filename, source, {field: getattr(self, field) for field in FIELDS})
        return self

    def add_features_from(self, other: "Dataset") -> Self:
        """Append the columns of another Dataset with the same rows. Both must be constructed."""
        if self._table is None or other._table is None:
            raise NNBoostError(
                "Both source and target Datasets must be constructed before adding features"
            )
        if self._table.n_rows != other._table.n_rows:
            raise NNBoostError(
                "Cannot add features from other Dataset with a different number of rows"
            )
        left, right = self._source(), other._source()
        names = list(self.feature_name)
        for name in other.feature_name:
            taken, unique, n_copies = set(names), name, 1
            while unique in taken:
                n_copies += 1
                unique = f"D{n_copies}_{name}"
            names.append(unique)
        if left.categorical is not None or right.categorical is not None:
            shifted = (left.table.n_columns + i for i in right.categorical_positions())
            self.categorical_feature = [*left.categorical_positions(), *shifted]
        is_named = left.table.names is not None and right.table.names is not None
        self._table = SideBySide(left.table, right.table, names if is_named else None)
        self.feature_name = names
        self.data = raw.side_by_side(self.data, other.data)
        return self

    def get_field(self, field_name: str) -> NDArray[Any] | None:
        """Return a field. For "group" that is the boundaries of the queries, as in LightGBM."""
        if self._table is None:
            raise NNBoostError(f"Cannot get {field_name} before construct Dataset")
        values = getattr(self, _field(field_name))
        if _field(field_name) == "group" and values is not None:
            return np.concatenate([[0], np.cumsum(values)]).astype(np.int32)
        return values

    def set_field(self, field_name: str, data: Any) -> Self:
        """Set a field, or remove it with None."""
        field = _field(field_name)
        setattr(self, field, checked(field, data, self._table.n_rows) if self._table else data)
        self.version += 1
        return self

    def get_label(self) -> Any:
        """Return the labels: float32 where that loses nothing, else float64."""
        return self._get("label")

    def get_weight(self) -> Any:
        """Return the rows' weights, or None if all are 1."""
        return self._get("weight")

    def get_init_score(self) -> Any:
        """Return the raw scores that training starts from."""
        return self._get("init_score")

    def get_group(self) -> Any:
        """Return the number of rows in each query."""
        return self._get("group")

    def get_position(self) -> Any:
        """Return the position at which each row of a query was shown."""
        return self._get("position")

    def set_label(self, label: Any) -> Self:
        """Set the labels."""
        return self.set_field("label", label)

    def set_weight(self, weight: Any) -> Self:
        """Set the rows' weights."""
        return self.set_field("weight", weight)

    def set_init_score(self, init_score: Any) -> Self:
        """Set the raw scores that training starts from."""
        return self.set_field("init_score", init_score)

    def set_group(self, group: Any) -> Self:
        """Set the number of rows in each query."""
        return self.set_field("group", group)

    def set_position(self, position: Any) -> Self:
        """Set the position at which each row of a query was shown."""
        return self.set_field("position", position)

    def set_feature_name(self, feature_name: Any) -> Self:
        """Name the columns."""
        if not _is_auto(feature_name):
            table = self._table
            self.feature_name = _checked_names(feature_name, table) if table else feature_name
        return self

    def set_categorical_feature(self, categorical_feature: Any) -> Self:
        """Say which columns are categorical, by name or position."""
        if not _is_auto(categorical_feature):
            if self._table is not None:
                self._categorical(categorical_feature, self.feature_name, self._table)
            self.categorical_feature = categorical_feature
        return self

    def set_reference(self, reference: "Dataset") -> Self:
        """Take the names and categorical columns of another Dataset."""
        self.set_feature_name(reference.feature_name)
        self.set_categorical_feature(reference.categorical_feature)
        if self.used_indices is None and not self.get_ref_chain() & reference.get_ref_chain():
            self.reference = reference
        return self

    def get_data(self) -> Any:
        """Return the data as it was given. This needs `free_raw_data=False`."""
        if self._table is None:
            raise NNBoostError("Cannot get data before construct Dataset")
        if self.data is None and self.used_indices is not None and self.reference is not None:
            self.data = raw.take_rows(self.reference.get_data(), self.used_indices)
        if self.data is None:
            raise NNBoostError(
                "Cannot call `get_data` after freed raw data, set free_raw_data=False when "
                "construct Dataset to avoid this."
            )
        return self.data

    def get_feature_name(self) -> list[str]:
        """Return the columns' names."""
        return list(self.construct().feature_name)

    def get_params(self) -> dict[str, Any]:
        """Return those of the parameters that concern data."""
        known = {*BINNING_PARAMS, *DATA_PARAMS}.union(*DATA_PARAMS.values())
        return {key: value for key, value in (self.params or {}).items() if key in known}

    def get_ref_chain(self, ref_limit: int = 100) -> set["Dataset"]:
        """Return this Dataset, its reference, that one's reference, and so on."""
        chain: set[Dataset] = set()
        link: Dataset | None = self
        while isinstance(link, Dataset) and link not in chain and len(chain) < ref_limit:
            chain.add(link)
            link = link.reference
        return chain

    def num_data(self) -> int:
        """Return the number of rows."""
        return self._constructed().n_rows

    def num_feature(self) -> int:
        """Return the number of columns."""
        return self._constructed().n_columns

    def feature_num_bin(self, feature: int | str) -> int:
        """Count a column's distinct values, missing among them. nnboost does not merge any."""
        table = self._constructed()
        (position,) = find_columns("feature", [feature], self.feature_name)
        index, labels = table.levels(slice(None), position)
        return len(labels) + bool((index < 0).any())

    @property
    def pandas_categorical(self) -> list[list[Label]] | None:
        """The categories of each column that has a categorical type, once constructed."""
        table = self._table
        if table is None or table.names is None:
            return None
        return [table.declared(i) for i, kind in enumerate(table.kinds) if kind in TYPED]

    def _update_params(self, params: dict[str, Any] | None) -> Self:
        """Take the data parameters of a call to `train`, in place of an earlier call's."""
        self._training_options = data_options(params)
        return self

    def _source(self) -> Source:
        """What a schema is fitted on."""
        table, options = self._constructed(), self._options()
        if options.get("zero_as_missing") or options.get("use_missing") is False:
            table = copy.copy(table)
            table.conventions = replace(table.conventions, missing_is_zero=True)
        names = self.feature_name
        return Source(table, names, self._categorical(self.categorical_feature, names, table))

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
        return inherited | data_options(self.params) | self._training_options

    def _or_inherited(self, names: Any, table: Table) -> Any:
        """Columns with no names of their own take those of the reference."""
        inherited: Any = getattr(self.reference, "feature_name", None)
        if names is not None or table.names is not None or _is_auto(inherited):
            return names
        return inherited if len(inherited) == table.n_columns else None

    def _categorical(self, given: Any, names: list[str], table: Table) -> frozenset[int] | None:
        typed = []
        if _is_auto(given):  # the parameter only adds to what the columns' types say
            given = (data_options(self.params) | self._training_options).get("categorical_feature")
            if given is None:
                return None
            typed = Source(table).categorical_positions()
        return frozenset(typed + find_columns("categorical_feature", given, names, table.names))

    def _load(self) -> storage.Loaded:
        parent = self.reference if isinstance(self.reference, Dataset) else None
        if self.used_indices is not None and parent is not None:
            return self._load_subset(parent, np.array(self.used_indices, np.int64))
        if not is_path(self.data):
            return storage.Loaded(as_table(self.data))
        options, labelled = self._options(), {}
        if not _is_auto(self.categorical_feature):
            options["categorical_feature"] = self.categorical_feature
        if parent is not None:
            table = parent._constructed()
            names = table.names or parent.feature_name
            labelled = {names[i]: i for i, kind in enumerate(table.kinds) if kind in LABELLED}
        given_names = None if _is_auto(self.feature_name) else list(self.feature_name)
        hints = storage.Hints(options, given_names, self.label is not None, labelled)
        return storage.load(self.data, hints)

    @staticmethod
    def _load_subset(parent: "Dataset", rows: NDArray[np.int64]) -> storage.Loaded:
        whole = parent._constructed()
        if len(outside := rows[(rows < 0) | (rows >= whole.n_rows)]):
            raise NNBoostError(
                f"used_indices has row {outside[0]}, but there are {whole.n_rows} rows"
            )
        fields = {field: subset_of(field, getattr(parent, field), rows) for field in FIELDS}
        categorical = parent._source().categorical
        positions = None if categorical is None else sorted(categorical)
        return storage.Loaded(Subset(whole, rows), fields, parent.feature_name, positions)


def is_dataset(value: object) -> bool:
    """Whether `as_dataset` takes it, without the cost of converting it."""
    classes = ((base.__module__.partition(".")[0], base.__name__) for base in type(value).__mro__)
    return not _DATASET_CLASSES.isdisjoint(classes)


def as_dataset(data: Any) -> Dataset:
    """Our Dataset as it is, or a new one with the rows of a lightgbm.Dataset or a DMatrix."""
    if isinstance(data, Dataset):
        return data
    if (rows := foreign_rows(data)) is None:
        raise TypeError(f"Training only accepts Dataset object, got '{type(data).__name__}'")
    dataset = _from_rows(rows)
    # Scripts hang values on a Dataset, for their own objective or metric to find.
    for name, value in vars(data).items():
        if not (name.startswith("_") or hasattr(dataset, name)):
            setattr(dataset, name, value)
    return dataset


def _from_rows(rows: Rows) -> Dataset:
    if rows.parent is None:
        return Dataset(
            rows.data,
            feature_name=rows.feature_name,
            categorical_feature=rows.categorical_feature,
            params=data_options(rows.params),
            free_raw_data=False,
            **rows.fields,
        )
    subset = _from_rows(rows.parent).subset(rows.used_indices)
    for name, values in rows.fields.items():
        subset.set_field(name, values)
    return subset


def _is_auto(setting: object) -> bool:
    return setting is None or (isinstance(setting, str) and setting == "auto")


def _field(name: str) -> str:
    if name == "query":
        return "group"
    if name not in FIELDS:
        raise NNBoostError(f"A Dataset has no field {name!r}{nearest(name, FIELDS)}")
    return name


def _checked_names(given: Any, table: Table) -> list[str]:
    if isinstance(given, str):
        raise TypeError(f"feature_name must be a list of names or 'auto', not {given!r}")
    if given is None:
        given = table.names or default_names(table.n_columns)
    names = [str(name) for name in given]
    if len(names) != table.n_columns:
        raise NNBoostError(
            f"Length of feature_name({len(names)}) and num_feature({table.n_columns}) don't match"
        )
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise NNBoostError(f"Feature ({name}) appears more than one time: names must differ")
    return names
