"""Choose the number of rounds by cross-validation, then train on all the rows."""

from sklearn.datasets import load_diabetes

import nnboost as lgb

X, y = load_diabetes(return_X_y=True, as_frame=True)
params = {"objective": "regression", "metric": "rmse", "verbosity": -1}

results = lgb.cv(
    params,
    lgb.Dataset(X, y),
    num_boost_round=200,
    nfold=3,
    stratified=False,
    callbacks=[lgb.early_stopping(5)],
)
n_rounds = len(results["valid rmse-mean"])
rmse = results["valid rmse-mean"][-1]
print(f"RMSE after {n_rounds} rounds: {rmse:.1f} ± {results['valid rmse-stdv'][-1]:.1f}")

booster = lgb.train(params, lgb.Dataset(X, y), num_boost_round=n_rounds)
print("First predictions:", booster.predict(X.head()).round())
