"""How the files in `format_1/` were made: `python recipes.py FOLDER`, under release 0.1.0.

The tests share the readers and the checkpointed run. `gbnn.nnb`, `grownet.nnb`, `resfgb.nnb` and
`rows.csv`, which holds their predictions, come from the same release but not from this script.
"""

import pickle
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import nnboost

FEATURES = ["size", "unit price", "colour", "town", "sold"]
SMALL = {"hidden_size": 4, "num_members": 2, "verbosity": -1, "num_threads": 1}
CHECKPOINT_ROUNDS = 4


def read_sales(folder):
    return pd.read_csv(folder / "sales.csv", parse_dates=["sold"])


def read_wide(folder):
    return np.load(folder / "wide.npz")["rows"].astype(float)


def checkpointed_run(sales, path, *callbacks):
    train_set = nnboost.Dataset(sales[FEATURES][:180], sales["price"][:180])
    valid_set = train_set.create_valid(sales[FEATURES][180:], sales["price"][180:])
    callbacks = [nnboost.checkpoint(path), nnboost.early_stopping(5, verbose=False), *callbacks]
    return nnboost.train(SMALL, train_set, 7, valid_sets=[valid_set], callbacks=callbacks)


def _write_tables(folder, n_rows=240):
    rng = np.random.default_rng(0)
    size, unit_price, noise = rng.normal(size=(3, n_rows))
    town, days = rng.integers(60, size=n_rows), rng.integers(730, size=n_rows)
    colour = rng.choice(["red", "green", "blue"], n_rows)
    price = 2 * size + np.abs(unit_price) + (colour == "red") + town % 3 + days / 365 + noise / 3
    unit_price[::17] = np.nan
    sales = {
        "size": size,
        "unit price": unit_price,
        "colour": colour,
        "town": [f"town {i}" for i in town],
        "sold": pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D"),
        "price": price,
        "grade": np.digitize(price, np.quantile(price, [1 / 3, 2 / 3])),
    }
    pd.DataFrame(sales).to_csv(folder / "sales.csv", index=False, float_format="%.3f")
    wide = rng.integers(1, 4, (120, 1100), np.int8) * (rng.random((120, 1100)) < 0.15)
    np.savez_compressed(folder / "wide.npz", rows=wide)


def _save_boosters(folder, sales):
    X, price, wide = sales[FEATURES], sales["price"], read_wide(folder)
    data = nnboost.Dataset(X, price)
    booster = nnboost.train(SMALL, data, 3, valid_sets=[data])
    cvbooster = nnboost.cv(SMALL, data, 2, nfold=2, stratified=False, return_cvbooster=True)
    cvbooster["cvbooster"].save_model(folder / "cvbooster.json")
    multiclass = SMALL | {"objective": "multiclass", "num_class": 3}
    files = {
        "monotone": nnboost.train(SMALL | {"monotone_constraints": [1, -1, 0, 0, 0]}, data, 3),
        "multiclass": nnboost.train(multiclass, nnboost.Dataset(X, sales["grade"]), 3),
        "refit": booster.refit(X[:120], price[:120] + 1, decay_rate=0.5),
        "wide": nnboost.train(SMALL | {"holdout": "none"}, nnboost.Dataset(wide, wide.sum(1)), 2),
    }
    pickles = {"booster": booster, "cvbooster": cvbooster["cvbooster"]}
    scores = {name: model.predict(X) for name, model in pickles.items()}
    for name, model in files.items():
        model.save_model(folder / f"{name}.nnb")
        scores[name] = model.predict(wide if name == "wide" else X, raw_score=True)
    return pickles, scores


def _squared_error(y_true, y_pred):
    return y_pred - y_true, np.ones_like(y_pred)


def _fit_estimators(sales):
    from saved_models.recipes import _squared_error  # not as `__main__`, for the pickle
    from torch.nn.functional import smooth_l1_loss

    X, price, grade = sales[FEATURES], sales["price"], sales["grade"]
    small = SMALL | {"n_estimators": 2}
    labels = np.column_stack([sales["size"] > 0, grade == 2])
    torch_loss = nnboost.TorchLoss(smooth_l1_loss)
    return {
        "regressor": nnboost.NNBoostRegressor(**small).fit(X, price, eval_set=[(X, price)]),
        "classifier": nnboost.NNBoostClassifier(**small).fit(X, np.array([*"ABC"])[grade]),
        "multilabel": nnboost.NNBoostClassifier(**small).fit(X, labels),
        "ranker": nnboost.NNBoostRanker(**small).fit(X, grade, group=[20] * 12),
        "model": nnboost.NNBoostModel(objective="poisson", **small).fit(X, grade),
        "torch_loss": nnboost.NNBoostRegressor(objective=torch_loss, **small).fit(X, price),
        "custom": nnboost.NNBoostRegressor(objective=_squared_error, **small).fit(X, price),
    }


def _save_checkpoint(folder, sales):
    def interrupt(env):
        if env.iteration + 1 == CHECKPOINT_ROUNDS:
            raise KeyboardInterrupt

    interrupt.order = 99
    with suppress(KeyboardInterrupt):
        checkpointed_run(sales, folder / "checkpoint.nnb", interrupt)
    saved = nnboost.Booster(model_file=folder / "checkpoint.nnb")
    rounds = range(1, CHECKPOINT_ROUNDS + 1)
    return np.array([saved.predict(sales[FEATURES], num_iteration=k) for k in rounds])


def _save_datasets(folder, sales):
    frame = nnboost.Dataset(sales[FEATURES], sales["price"], weight=sales["grade"] + 1)
    frame.save_binary(folder / "dataset.bin")
    matrix = nnboost.Dataset(sales[FEATURES[:2]].to_numpy(), sales["price"].to_numpy())
    return {"dataset": frame.construct(), "subset": matrix.subset(range(100)).construct()}


def _save_modules(folder, sales):
    """Modules from `to_torch`, each changed as by further training, with its input and output."""
    import lightgbm
    import torch

    X, price, grade = sales[FEATURES], sales["price"], sales["grade"]
    codes = {name: X[name].astype("category").cat.codes for name in ("colour", "town")}
    matrix = X.assign(sold=(X["sold"] - pd.Timestamp(0)).dt.total_seconds(), **codes).to_numpy()

    def train(data, n_rounds, **params):
        return nnboost.train(SMALL | {"num_members": 1} | params, data, n_rounds)

    limited = train(nnboost.Dataset(X, price), 3, max_delta_step=0.5, num_members=2)
    binned = lightgbm.Dataset(matrix, grade > 0, params={"max_bin": 15, "verbosity": -1})
    boosters = {
        "refit": limited.refit(X, price + 1, decay_rate=0.5),
        "grownet": train(binned.construct(), 2, boosting="grownet", objective="binary"),
        "resfgb": train(nnboost.Dataset(X, price), 2, boosting="resfgb", objective="normal"),
    }
    rows, saved = torch.tensor(matrix[:20]), {}
    for name, booster in boosters.items():
        module = booster.to_torch()
        for parameter in module.parameters():
            parameter.data *= 1.01
        saved[name] = module, rows, module(rows).detach()
    torch.save(saved, folder / "modules.pt")


def main(folder):
    _write_tables(folder)
    sales = read_sales(folder)
    pickles, expected = _save_boosters(folder, sales)
    for name, estimator in _fit_estimators(sales).items():
        pickles[name] = estimator
        expected[name] = estimator.predict(sales[FEATURES], raw_score=True)
        expected[f"{name}_predict"] = estimator.predict(sales[FEATURES])
    expected["checkpoint"] = _save_checkpoint(folder, sales)
    _save_modules(folder, sales)
    pickles |= _save_datasets(folder, sales)
    pickles["leaderboard"] = nnboost.compare(
        sales[[*FEATURES, "price"]], "price", contenders=["lightgbm"], folds=2, verbose=False
    )
    for name, each in pickles.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(each))
    np.savez_compressed(folder / "predictions.npz", **expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
