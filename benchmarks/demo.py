"""Train nnboost and LightGBM on handwritten digits, then write a leaderboard to open.

The data is scikit-learn's copy of the UCI optical digits (E. Alpaydin and C. Kaynak).
"""

import argparse
import time
from pathlib import Path

import lightgbm
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import train_test_split

import nnboost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="demo-report", help="the report's folder")
    out = parser.parse_args().out

    digits = load_digits(as_frame=True)
    x, x_test, y, y_test = train_test_split(digits.data, digits.target, random_state=0)
    x, x_valid, y, y_valid = train_test_split(x, y, test_size=0.2, random_state=0)
    print("The same code with either library, early-stopped and not tuned:")
    for library in (nnboost, lightgbm):
        train, start = library.train, time.perf_counter()  # the import is not timed
        booster = train(
            {"objective": "multiclass", "num_class": 10, "verbosity": -1},
            library.Dataset(x, y),
            1000,
            valid_sets=[library.Dataset(x_valid, y_valid)],
            callbacks=[library.early_stopping(20, verbose=False)],
        )
        seconds, predicted = time.perf_counter() - start, booster.predict(x_test)
        print(
            f"  {library.__name__:8}  test log loss {log_loss(y_test, predicted):.4f}, "
            f"accuracy {accuracy_score(y_test, predicted.argmax(axis=1)):.3f}, {seconds:.1f} s"
        )

    print("\nEvery contender, on one split:", flush=True)
    board = nnboost.compare(
        {"digits": digits.frame},
        "target",
        out=out,
        task="multiclass",
        folds=1,
        early_stopping_rounds=20,
        fit_timeout=15,
    )
    print(f"\n{board}\n\nOpen {board.report.absolute().as_uri()}")


if __name__ == "__main__":
    main()
