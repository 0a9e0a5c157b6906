"""Model the claim frequency of generated motor policies, with exposure as an offset."""

import numpy as np
import pandas as pd
from sklearn.metrics import d2_tweedie_score
from sklearn.model_selection import train_test_split

import nnboost as lgb

rng = np.random.default_rng(0)
n_policies = 5000
policies = pd.DataFrame(
    {
        "driver_age": rng.integers(18, 85, n_policies),
        "power": rng.integers(4, 16, n_policies),
        "area": pd.Categorical(rng.choice(["city", "town", "country"], n_policies)),
        "exposure": rng.uniform(0.1, 1, n_policies),  # years insured
    }
)
risk = 2 * np.exp((18 - policies.driver_age) / 10) + policies.power / 10 + (policies.area == "city")
policies["claims"] = rng.poisson(0.05 * np.exp(risk) * policies.exposure)

train, test = train_test_split(policies, random_state=0)
train, valid = train_test_split(train, random_state=0)
features = ["driver_age", "power", "area"]
base_rate = train.claims.sum() / train.exposure.sum()


def dataset(rows, reference=None):
    # An init_score replaces the starting score, so the base rate goes into the offset too.
    offset = np.log(base_rate * rows.exposure)
    return lgb.Dataset(rows[features], rows.claims, init_score=offset, reference=reference)


train_set = dataset(train)
booster = lgb.train(
    {"objective": "poisson", "verbosity": -1},
    train_set,
    num_boost_round=200,
    valid_sets=[dataset(valid, reference=train_set)],
    callbacks=[lgb.early_stopping(5)],
)

# predict leaves the offset out.
expected = base_rate * test.exposure * booster.predict(test[features])
explained = d2_tweedie_score(test.claims, expected, power=1)
print(f"Claims expected: {expected.sum():.0f}, made: {test.claims.sum()}")
print(f"Share of the Poisson deviance explained: {explained:.3f}")
