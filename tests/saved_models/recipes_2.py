"""How the files in `format_2/` were made: `python -m saved_models.recipes_2 FOLDER`, at `4dbde13`.

They are those of `recipes.py`, and the kinds of model and file that came with format 2.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from saved_models import recipes
from saved_models.recipes import FEATURES, SMALL, read_sales

import nnboost

METHODS = ("gbnn", "grownet", "resfgb")
#: The columns of `orders.parquet` that each model reads.
ORDER_MODELS = {
    "text": ["amount", "note"],
    "identifier": ["amount", "customer", "product", "store"],
    "vector": ["amount", "taste"],
    "written": ["amount", "fee", "day", "size", "at"],
    "continued": ["amount", "note", "customer"],
    "compact": ["amount", "note", "customer", "taste"],
}
N_KNOWN_ORDERS = 700


def read_orders(folder):
    return pd.read_parquet(folder / "orders.parquet")


def stored_study(sales, path, n_trials):
    data = nnboost.Dataset(sales[FEATURES], sales["price"])
    params = SMALL | {"objective": "regression"}
    return nnboost.tune(params, data, 2, n_trials=n_trials, nfold=2, storage=str(path)).study


def checkpointed_cv(sales, path, n_rounds):
    data = nnboost.Dataset(sales[FEATURES], sales["price"])
    callbacks = [nnboost.checkpoint(path)]
    return nnboost.cv(SMALL, data, n_rounds, nfold=2, stratified=False, callbacks=callbacks)


def _write_orders(folder, n_rows=800):
    rng = np.random.default_rng(0)
    customer, product, store = (rng.integers(n, size=n_rows) for n in (200, 150, 40))
    is_good, taste = rng.random(n_rows) < 0.5, rng.normal(size=(n_rows, 3)).round(2)
    words = ["parcel", "box", "late", "early", "blue", "red", "small", "large"]
    fee, size = rng.integers(1, 2000, n_rows), rng.integers(3, size=n_rows)
    at = pd.date_range("2023-01-01", periods=n_rows, freq="9h", tz="Europe/Zurich")
    orders = {
        "amount": rng.normal(size=n_rows).round(3),
        "note": [f"{' '.join(rng.choice(words, 4))} {'great' if g else 'awful'}" for g in is_good],
        "customer": [f"c{i}" for i in customer],
        "product": [f"p{i}" for i in product],
        "store": store,
        "taste": list(taste),
        "fee": [f"{each},50 €" for each in fee],
        "day": at.strftime("%d/%m/%Y"),
        "size": pd.Categorical.from_codes(size, ["S", "M", "L"], ordered=True),
        "at": at,
    }
    effects = sum(rng.normal(size=200)[each] for each in (customer, product, store))
    label = orders["amount"] + 2 * is_good + effects + taste[:, 0] + fee / 1000 + size
    pd.DataFrame(orders).assign(label=label.round(3)).to_parquet(folder / "orders.parquet")


def _save_order_models(folder):
    import torch

    orders, expected, modules = read_orders(folder), {}, {}
    known = orders[:N_KNOWN_ORDERS]
    for name, columns in ORDER_MODELS.items():
        data = nnboost.Dataset(known[columns], known["label"])
        if name == "continued":
            first = nnboost.train(
                SMALL, nnboost.Dataset(known[columns][:300], known["label"][:300]), 2
            )
            booster = nnboost.train(SMALL, data, 2, init_model=first)
        else:
            booster = nnboost.train(SMALL, data, 3)
        if name == "compact":
            booster = booster.compact(data, tolerance=10)
        if name in ("text", "identifier"):
            module = booster.to_torch()
            codes = {c: known[c].astype("category").cat.codes for c in columns[1:3]}
            rows = torch.tensor(known[columns].assign(**codes).to_numpy(float)[:20])
            modules[name] = module, rows, module(rows).detach()
        booster.save_model(folder / f"{name}.nnb")
        expected[name] = booster.predict(orders[columns])
    torch.save(modules, folder / "order_modules.pt")
    frame = nnboost.Dataset(known.drop(columns="label"), known["label"])
    frame.save_binary(folder / "orders.bin")
    (folder / "orders.pkl").write_bytes(pickle.dumps(frame.construct()))
    return expected


def _save_methods(folder, sales):
    data, rows = nnboost.Dataset(sales[FEATURES], sales["price"]), sales[FEATURES][:40]
    scores = {}
    for method in METHODS:
        booster = nnboost.train(SMALL | {"boosting": method}, data, 3)
        booster.save_model(folder / f"{method}.nnb")
        scores[method] = booster.predict(rows)
    rows.assign(label=sales["price"][:40], **scores).to_csv(folder / "rows.csv", index=False)


def _save_others(folder, sales):
    import lightgbm

    import nnboost.mlflow

    X, price = sales[FEATURES], sales["price"]
    data, numbers = nnboost.Dataset(X, price), X[FEATURES[:2]]
    trees = lightgbm.train({"verbosity": -1, "num_leaves": 4}, lightgbm.Dataset(numbers, price), 5)
    networks = nnboost.train(SMALL, nnboost.Dataset(numbers, price), 2)
    teams = {"hidden_size": 4, "verbosity": -1, "num_threads": 1, "num_members": 4}
    models = {
        "blend": nnboost.blend([networks, trees], nnboost.Dataset(numbers, price)),
        "teams": nnboost.train(teams, data, 3),
        "interactions": nnboost.train(SMALL | {"interaction_constraints": [[0, 1], [2]]}, data, 3),
    }
    for name, model in models.items():
        model.save_model(folder / f"{name}.nnb")
    nnboost.mlflow.save_model(models["teams"], folder / "mlflow", pip_requirements=["numpy"])
    stored_study(sales, folder / "study.db", 2)
    expected = {name: model.predict(X) for name, model in models.items()}
    return expected | {
        "cv_checkpoint": checkpointed_cv(sales, folder / "cv.nnb", 2)["valid l2-mean"]
    }


def main(folder):
    recipes.main(folder)
    _write_orders(folder)
    sales = read_sales(folder)
    _save_methods(folder, sales)
    expected = dict(np.load(folder / "predictions.npz"))
    expected |= _save_order_models(folder) | _save_others(folder, sales)
    np.savez_compressed(folder / "predictions.npz", **expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
