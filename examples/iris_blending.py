"""Compare blending and stacking on the first 100 Iris rows. Run: python examples/iris_blending.py

Both use 20 rows as the test set. Blending trains the base models on 60 rows and the meta-learner
on the other 20. Stacking uses all 80 at both levels, through five folds.
"""

import tempfile

from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from foldstack import Competition, Model

BASE_MODELS = [
    Model("logistic", LogisticRegression()),
    Model("nearest", KNeighborsClassifier(n_neighbors=1)),
    Model("svc", SVC()),
    Model("forest", RandomForestClassifier(n_estimators=10)),
]
META_LEARNER = Model("linear_regression", LinearRegression(), encoding="raw")
SPLIT_SETTINGS_BY_METHOD = {"blend": {"split": "holdout", "holdout": 0.25}, "stack": {"folds": 5}}

iris = load_iris(as_frame=True).frame[:100]
train, test = train_test_split(iris, test_size=20, stratify=iris["target"], random_state=0)

for method, split_settings in SPLIT_SETTINGS_BY_METHOD.items():
    with tempfile.TemporaryDirectory() as output_directory:
        competition = Competition(
            train=train,
            test=test.drop(columns="target"),
            metric="accuracy",
            models=BASE_MODELS,
            level2=META_LEARNER,
            method=method,
            output=output_directory,
            **split_settings,
        )
        result = competition.train(jobs=1)
    test_accuracy = accuracy_score(test["target"], result.submission["target"].astype(int))
    print(f"{method}: CV accuracy {result.cv_score:.2f}, test accuracy {test_accuracy:.2f}")
