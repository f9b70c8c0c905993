"""The built-in models, by name."""

from foldstack.models.boosting.catboost import CATBOOST_MODEL
from foldstack.models.boosting.histogram import GRADIENT_BOOSTING_MODEL
from foldstack.models.boosting.lightgbm import ENGINEERED_MODEL, LIGHTGBM_MODEL
from foldstack.models.boosting.xgboost import XGBOOST_MODEL
from foldstack.models.forecast import TREND_MODEL
from foldstack.models.forests import EXTRA_TREES_MODEL, RANDOM_FOREST_MODEL
from foldstack.models.kernel import KERNEL_MODEL
from foldstack.models.linear import LINEAR_MODEL, SPLINES_MODEL
from foldstack.models.mlp import DEEP_MLP_MODEL, MLP_MODEL
from foldstack.models.model import Model
from foldstack.models.neighbors import KNN_MODEL
from foldstack.models.neural.realmlp import REALMLP_MODEL
from foldstack.models.neural.tabicl import TABICL_MODEL
from foldstack.models.neural.tabm import TABM_MODEL
from foldstack.models.svm import SVM_MODEL
from foldstack.models.text import TEXT_MODEL

# A time budget starts them in this order: the highest gain per second first. A model whose
# `required_packages` are not installed is omitted.
DEFAULT_MODELS = (
    TREND_MODEL,
    TEXT_MODEL,
    ENGINEERED_MODEL,
    LIGHTGBM_MODEL,
    CATBOOST_MODEL,
    DEEP_MLP_MODEL,
    MLP_MODEL,
    KERNEL_MODEL,
    TABICL_MODEL,
    REALMLP_MODEL,
    TABM_MODEL,
    SPLINES_MODEL,
    LINEAR_MODEL,
    EXTRA_TREES_MODEL,
)
# These receive little ensemble weight, so they are trained only if they are named.
OPTIONAL_MODELS = (
    XGBOOST_MODEL,
    GRADIENT_BOOSTING_MODEL,
    RANDOM_FOREST_MODEL,
    SVM_MODEL,
    KNN_MODEL,
)
BUILT_IN_MODELS: dict[str, Model] = {
    model.name: model for model in (*DEFAULT_MODELS, *OPTIONAL_MODELS)
}
