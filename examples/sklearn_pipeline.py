"""Tell three cultivars of wine apart, in a scikit-learn pipeline with a grid search."""

from sklearn.datasets import load_wine
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline

import nnboost as lgb

wine = load_wine(as_frame=True)
X, y = wine.data, wine.target_names[wine.target]
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

pipeline = Pipeline(
    [
        ("select", SelectKBest(k=8)),
        ("model", lgb.LGBMClassifier(n_estimators=5, random_state=0, verbosity=-1)),
    ]
).set_output(transform="pandas")
search = GridSearchCV(pipeline, {"model__learning_rate": [0.05, 0.1]}, cv=2)
search.fit(X_train, y_train)

accuracy = search.score(X_test, y_test)
print(f"Best parameters: {search.best_params_}. Test accuracy: {accuracy:.3f}")
print("First predictions:", search.predict(X_test.head()))
