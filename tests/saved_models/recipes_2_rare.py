"""Rarer forms in `format_2/`: `python -m saved_models.recipes_2_rare FOLDER`, at `4dbde13`."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from saved_models.recipes import FEATURES, SMALL, read_sales
from saved_models.recipes_2 import read_orders

import nnboost
from nnboost.dataset import as_dataset

TABLES = ("sparse", "sequence", "joined", "arrow", "binned", "file", "valid")


class Rows(nnboost.Sequence):
    def __init__(self, matrix):
        self.matrix = matrix

    def __getitem__(self, index):
        return self.matrix[index]

    def __len__(self):
        return len(self.matrix)


def dataset_of(table, folder):
    """A Dataset of two numeric columns, for each way in which one can hold its rows."""
    import pyarrow as pa
    from scipy import sparse

    sales = read_sales(folder)
    frame, price = sales[FEATURES[:2]].fillna(0), sales["price"]
    matrix = frame.to_numpy()
    match table:
        case "sparse":
            return nnboost.Dataset(sparse.csr_matrix(matrix), price)
        case "sequence":
            return nnboost.Dataset([Rows(matrix[:100]), Rows(matrix[100:])], price)
        case "joined":
            left, right = (nnboost.Dataset(frame[[name]], price).construct() for name in frame)
            return left.add_features_from(right)
        case "arrow":
            return nnboost.Dataset(pa.table(frame), price)
        case "binned":
            import lightgbm

            binned = lightgbm.Dataset(matrix, price, params={"max_bin": 15, "verbosity": -1})
            return as_dataset(binned.construct())
        case "file":
            return nnboost.Dataset(str(folder / "numbers.csv"))
        case "valid":
            return nnboost.Dataset(frame, price).create_valid(frame[:150], price[:150])


def continued_run(folder, path, n_rounds):
    sales = read_sales(folder)
    data, callbacks = nnboost.Dataset(sales[FEATURES], sales["price"]), [nnboost.checkpoint(path)]
    return nnboost.train(SMALL, data, n_rounds, init_model=folder / "gbnn.nnb", callbacks=callbacks)


def _save_modules(folder):
    """Modules with vectors, with dates, and with a term with its own columns."""
    import torch

    orders, sales, rng = read_orders(folder), read_sales(folder), np.random.default_rng(0)
    numbers = sales[FEATURES[:2]].fillna(0)
    one, other = (
        nnboost.train(SMALL, nnboost.Dataset(each, sales["price"]), 2)
        for each in (numbers, numbers.iloc[:, ::-1])
    )
    wide = pd.DataFrame(rng.normal(size=(300, 2))).assign(vector=list(rng.normal(size=(300, 40))))
    growth = orders["amount"] + orders.index / 200
    boosters = {
        "vector": nnboost.Booster(model_file=folder / "vector.nnb"),
        "long vector": nnboost.train(
            SMALL, nnboost.Dataset(wide, np.stack(wide["vector"])[:, 0]), 1
        ),
        "dates": nnboost.train(SMALL, nnboost.Dataset(orders[["amount", "at"]], growth), 2),
        "blend": nnboost.blend([one, other], nnboost.Dataset(numbers, sales["price"])),
    }
    saved = {}
    for name, booster in boosters.items():
        module = booster.to_torch()
        rows = torch.tensor(rng.normal(size=(20, module._record.n_columns)))
        saved[name] = module, rows, module(rows).detach()
    torch.save(saved, folder / "rare_modules.pt")


def main(folder):
    sales = read_sales(folder)
    sales[["price", *FEATURES[:2]]].fillna(0).to_csv(
        folder / "numbers.csv", index=False, header=False
    )
    for table in TABLES:
        content = pickle.dumps(dataset_of(table, folder).construct())
        (folder / f"dataset_{table}.pkl").write_bytes(content)
    continued_run(folder, folder / "continued_checkpoint.nnb", 2)
    _save_modules(folder)


if __name__ == "__main__":
    from saved_models import recipes_2_rare  # so that pickles do not name `__main__`

    recipes_2_rare.main(Path(sys.argv[1]))
