"""The untuned stack of the `textbook` recipe."""

from foldstack.models.model import Model
from foldstack.models.sklearn_adapter import UserEstimator


class TextbookEstimator(UserEstimator):
    """A built-in scikit-learn estimator. Unlike `UserEstimator`, it standardizes the target."""

    standardizes_target = True


def build_textbook_models(is_classification: bool, seed: int) -> tuple[list[Model], Model]:
    """Return the four base models and their meta-learner."""
    import xgboost
    from sklearn import ensemble, linear_model
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    suffix = "Classifier" if is_classification else "Regressor"
    if is_classification:
        linear = linear_model.LogisticRegression(alpha=10)
    else:
        linear = linear_model.Ridge(alpha=10)
    tree_params = {"n_estimators": 100, "max_depth": 6, "random_state": seed}
    boosting = getattr(ensemble, f"GradientBoosting{suffix}")(learning_rate=0.3, **tree_params)
    estimators = {
        "textbook_linear": linear,
        "textbook_xgboost": getattr(xgboost, f"XGB{suffix}")(**tree_params),
        "textbook_forest": getattr(ensemble, f"RandomForest{suffix}")(**tree_params),
        "textbook_boosting": boosting,
    }
    base_models = [Model(name, TextbookEstimator(value)) for name, value in estimators.items()]
    # On unscaled predictions, the effect of the ridge penalty would depend on the target's unit.
    meta_learner = linear if is_classification else make_pipeline(StandardScaler(), linear)
    return base_models, Model("textbook_level2", meta_learner, encoding="raw")
