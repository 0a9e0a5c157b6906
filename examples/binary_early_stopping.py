"""Classify tumours, stop on a validation set, and save the model."""

import tempfile
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import nnboost as lgb

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
X_train, X_valid, y_train, y_valid = train_test_split(X_train, y_train, random_state=0)

train_set = lgb.Dataset(X_train, y_train)
valid_set = lgb.Dataset(X_valid, y_valid, reference=train_set)
booster = lgb.train(
    {"objective": "binary", "metric": "binary_logloss", "verbosity": -1},
    train_set,
    num_boost_round=500,
    valid_sets=[train_set, valid_set],
    valid_names=["train", "valid"],
    callbacks=[lgb.early_stopping(10), lgb.log_evaluation(10)],
)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "tumours.model"
    booster.save_model(path)
    booster = lgb.Booster(model_file=path)

auc = roc_auc_score(y_test, booster.predict(X_test))
print(f"Test AUC: {auc:.4f}")
print(pd.Series(booster.feature_importance("gain"), booster.feature_name()).nlargest(5))
