"""Train on the workers of a Dask cluster, and predict partition by partition."""

import dask.array as da
from distributed import Client, LocalCluster

import nnboost as lgb


def fit_and_score(client, n_rows=20_000, n_estimators=10):
    # Stands for reading files, as with dask.dataframe.read_parquet.
    X = da.random.default_rng(0).normal(size=(2 * n_rows, 10), chunks=(n_rows // 4, 10))
    y = X[:, 0] + X[:, 1] * X[:, 2] > 0

    model = lgb.DaskLGBMClassifier(n_estimators=n_estimators, preset="fast", client=client)
    model.fit(X[:n_rows], y[:n_rows])
    is_right = model.predict(X[n_rows:]) == y[n_rows:]  # nothing is computed yet
    return is_right.mean().compute()


if __name__ == "__main__":
    # For several machines, give Client the address of their scheduler.
    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        print(f"Accuracy: {fit_and_score(client):.3f}")
