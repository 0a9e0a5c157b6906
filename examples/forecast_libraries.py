"""Forecast the daily sales of three shops with mlforecast and with skforecast.

They need `pip install mlforecast skforecast`.
"""

import numpy as np
import pandas as pd
from mlforecast import MLForecast
from skforecast.recursive import ForecasterRecursive

import nnboost as lgb

HORIZON = 14
rng = np.random.default_rng(0)
days = pd.date_range("2023-01-01", periods=500)
offer_effects = pd.Series(rng.normal(0, 5, 20)).add_prefix("offer ")

sales = pd.MultiIndex.from_product([range(3), days], names=["shop", "day"]).to_frame(index=False)
sales["offer"] = pd.Categorical(rng.choice(offer_effects.index, len(sales)))
sales["units"] = 50 + 20 * sales["shop"] + 8 * (sales["day"].dt.day_of_week > 4)
sales["units"] += offer_effects[sales["offer"]].to_numpy() + rng.normal(size=len(sales))
is_past = sales["day"] < days[-HORIZON]
past, future = sales[is_past], sales[~is_past]

# mlforecast fits one model to all the shops.
forecaster = MLForecast(
    {"model": lgb.LGBMRegressor(verbosity=-1)}, "D", lags=[1, 7], date_features=["dayofweek"]
)
forecaster.fit(past, "shop", "day", "units", static_features=["shop"])
predicted = forecaster.predict(HORIZON, X_df=future.drop(columns="units"))["model"]
mlforecast_error = np.abs(predicted.to_numpy() - future["units"]).mean()
print(f"mlforecast's mean error: {mlforecast_error:.2f}")

# skforecast passes the categories as integer codes. nnboost finds that they are categories.
shop = sales[sales["shop"] == 0].set_index("day").asfreq("D")
known = shop[["offer"]].assign(weekday=days.day_of_week)
forecaster = ForecasterRecursive(lgb.LGBMRegressor(verbosity=-1), lags=7)
forecaster.fit(shop["units"][:-HORIZON], exog=known[:-HORIZON])
predicted = forecaster.predict(HORIZON, exog=known[-HORIZON:])
skforecast_error = (predicted - shop["units"][-HORIZON:]).abs().mean()
print(f"skforecast's mean error: {skforecast_error:.2f}")
