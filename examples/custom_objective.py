"""Forecast generated demand where too little stock costs four times as much as too much."""

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

import nnboost as lgb

SHORTAGE_COST = 4.0


def lopsided_objective(predictions, dataset):
    excess = predictions - dataset.get_label()
    cost = np.where(excess < 0, SHORTAGE_COST, 1.0)
    return 2 * cost * excess, 2 * cost


def lopsided_metric(predictions, dataset):
    excess = predictions - dataset.get_label()
    cost = np.where(excess < 0, SHORTAGE_COST, 1.0)
    return "cost", np.mean(cost * excess**2), False


X, y = make_friedman1(n_samples=2000, noise=1.0, random_state=0)
X_train, X_valid, y_train, y_valid = train_test_split(X, y, random_state=0)
train_set = lgb.Dataset(X_train, y_train)

booster = lgb.train(
    {"objective": lopsided_objective, "metric": "None", "verbosity": -1},
    train_set,
    num_boost_round=200,
    valid_sets=[lgb.Dataset(X_valid, y_valid, reference=train_set)],
    feval=lopsided_metric,
    callbacks=[lgb.early_stopping(5)],
)
cost = booster.best_score["valid_0"]["cost"]
shortages = np.mean(booster.predict(X_valid) < y_valid)
print(f"Mean cost: {cost:.2f}. Stock runs short on {shortages:.0%} of days.")
