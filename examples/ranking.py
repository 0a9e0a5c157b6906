"""Rank generated search results with LambdaRank."""

import numpy as np

import nnboost as lgb

rng = np.random.default_rng(0)


def make_queries(n_queries):
    """Return the results' features, their relevance from 0 to 3, and each query's size."""
    sizes = rng.integers(10, 30, n_queries)
    X = rng.normal(size=(sizes.sum(), 8))
    appeal = X[:, 0] + np.tanh(X[:, 1] * X[:, 2]) + rng.normal(scale=0.3, size=len(X))
    return X, np.digitize(appeal, [0.3, 1.0, 1.8]), sizes


X_train, y_train, train_sizes = make_queries(100)
X_valid, y_valid, valid_sizes = make_queries(40)
train_set = lgb.Dataset(X_train, y_train, group=train_sizes)
valid_set = train_set.create_valid(X_valid, y_valid, group=valid_sizes)

booster = lgb.train(
    {"objective": "lambdarank", "metric": "ndcg", "eval_at": [5, 10], "verbosity": -1},
    train_set,
    num_boost_round=100,
    valid_sets=[valid_set],
    callbacks=[lgb.early_stopping(5, first_metric_only=True)],
)
ndcg = booster.best_score["valid_0"]["ndcg@5"]
print(f"NDCG@5: {ndcg:.4f}")

scores = booster.predict(X_valid[: valid_sizes[0]])
print("The first query's relevances, as ranked:", y_valid[np.argsort(-scores)])
