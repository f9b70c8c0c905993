"""Aliases of the built-in metrics, including the display names in Kaggle's competition records."""

import re

# Only exact aliases are listed. "Mean F-Score", "Cohen Kappa Score" and "MAP@{K}" are omitted
# because they do not state the averaging, the weights or K. A column-wise mean is an alias
# because the score of several targets is always their mean.
METRIC_ALIASES = {
    "accuracy": ["acc", "categorization accuracy", "classification accuracy"],
    "balanced_accuracy": [],
    "f1": ["binary f1"],
    "f1_macro": ["macro f1", "f-score (macro)", "macro f-score"],
    "f1_micro": ["micro f1", "f-score (micro)", "micro f-score"],
    "f1_weighted": ["weighted f1", "f-score (weighted)", "weighted f-score"],
    "mcc": ["matthews correlation coefficient", "matthews corrcoef"],
    "quadratic_kappa": ["qwk", "quadratic weighted kappa"],
    "roc_auc": [
        "auc",
        "auroc",
        "auc roc",
        "area under curve",
        "area under the roc curve",
        "area under receiver operating characteristic curve",
        "mcauc",
        "mean columnwise auc",
        "mean columnwise area under receiver operating characteristic curve",
    ],
    "gini": ["normalized gini", "normalized gini index", "normalized gini coefficient"],
    "average_precision": ["pr auc", "auc pr", "auprc"],
    "log_loss": [
        "cross entropy",
        "logarithmic loss",
        "binary logloss",
        "multi logloss",
        "mlogloss",
        "multiclass loss",
        "multiclass log loss",
        "mean columnwise log loss",
    ],
    "brier": ["brier score loss"],
    "rmse": [
        "root mean squared error",
        "root mean square error",
        "mcrmse",
        "mean columnwise root mean squared error",
    ],
    "mse": ["mean squared error"],
    "rmsle": [
        "root mean squared logarithmic error",
        "root mean squared log error",
        "mcrmsle",
        "mean columnwise root mean squared logarithmic error",
    ],
    "msle": ["mean squared logarithmic error", "mean squared log error"],
    "rmspe": ["root mean square percentage error", "root mean squared percentage error"],
    "mae": ["mean absolute error"],
    "median_ae": ["medae", "median absolute error"],
    "mape": ["mean absolute percentage error"],
    "smape": ["symmetric mean absolute percentage error"],
    "r2": ["r squared", "coefficient of determination"],
    "pearson": ["pearsonr", "pearson correlation", "pearson correlation coefficient"],
    "spearman": [
        "spearmanr",
        "spearman correlation",
        "spearman rank correlation",
        "spearman's rank correlation coefficient",
        "mean columnwise spearman's r (rank correlation coefficient)",
    ],
}


def _normalize_name(name: str) -> str:
    return re.sub(r"[^a-z0-9@]", "", name.lower().replace("score", ""))


_CANONICAL_NAMES = {
    _normalize_name(alias): name
    for name, aliases in METRIC_ALIASES.items()
    for alias in (name, *aliases)
}


def resolve_metric_name(name: str) -> str | None:
    """Return the built-in metric that `name` denotes, ignoring case and punctuation, or None."""
    normalized_name = _normalize_name(name)
    if top_k_match := re.fullmatch(
        r"(?:map|meanaverageprecision)(?:@|at)([1-9]\d*)", normalized_name
    ):
        return f"map@{top_k_match[1]}"
    return _CANONICAL_NAMES.get(normalized_name)
