"""The alternative names that LightGBM, XGBoost and CatBoost accept for one parameter."""

from foldstack.models.context import Params

# The last alias listed takes precedence, because a wrapper object always sets `n_estimators`.
ROUND_ALIASES = (
    *("n_estimators", "iterations", "num_boost_round", "num_iterations", "num_iteration"),
    *("num_round", "num_rounds", "num_tree", "num_trees", "n_iter", "nrounds", "max_iter"),
)
STOPPING_ALIASES = (
    *("early_stopping", "early_stopping_round", "early_stopping_rounds"),
    *("n_iter_no_change", "od_wait"),
)
SEED_ALIASES = ("random_state", "random_seed", "seed")
CATEGORICAL_ALIASES = (
    *("cat_features", "categorical_feature", "categorical_features"),
    *("categorical_column", "cat_feature", "cat_column"),
)
OBJECTIVE_ALIASES = ("objective", "loss_function", "objective_type", "app", "application", "loss")
SHARED_GROUPS = (
    ROUND_ALIASES,
    STOPPING_ALIASES,
    SEED_ALIASES,
    CATEGORICAL_ALIASES,
    OBJECTIVE_ALIASES,
)
# Each string is one parameter: its canonical name, then its aliases.
LIBRARY_GROUPS = {
    "lightgbm": (
        "boosting boosting_type boost",
        "learning_rate shrinkage_rate eta",
        "num_leaves num_leaf max_leaves max_leaf max_leaf_nodes",
        "min_data_in_leaf min_data_per_leaf min_data min_child_samples min_samples_leaf",
        "min_sum_hessian_in_leaf min_sum_hessian_per_leaf min_sum_hessian min_hessian"
        " min_child_weight",
        "bagging_fraction sub_row subsample bagging",
        "pos_bagging_fraction pos_sub_row pos_subsample pos_bagging",
        "neg_bagging_fraction neg_sub_row neg_subsample neg_bagging",
        "bagging_freq subsample_freq",
        "bagging_seed bagging_fraction_seed",
        "feature_fraction sub_feature colsample_bytree",
        "feature_fraction_bynode sub_feature_bynode colsample_bynode",
        "extra_trees extra_tree",
        "max_delta_step max_tree_output max_leaf_output",
        "lambda_l1 reg_alpha l1_regularization",
        "lambda_l2 reg_lambda lambda l2_regularization",
        "min_gain_to_split min_split_gain",
        "drop_rate rate_drop",
        "monotone_constraints mc monotone_constraint monotonic_cst",
        "monotone_constraints_method monotone_constraining_method mc_method",
        "monotone_penalty monotone_splits_penalty ms_penalty mc_penalty",
        "feature_contri feature_contrib fc fp feature_penalty",
        "linear_tree linear_trees",
        "max_bin max_bins",
        "bin_construct_sample_cnt subsample_for_bin",
        "data_random_seed data_seed",
        "enable_bundle is_enable_bundle bundle",
        "is_unbalance unbalance unbalanced_sets",
        "metric metrics metric_types",
    ),
    "xgboost": (
        "learning_rate eta",
        "gamma min_split_loss",
        "reg_lambda lambda",
        "reg_alpha alpha",
    ),
    "catboost": (
        "learning_rate eta",
        "border_count max_bin",
        "depth max_depth",
        "rsm colsample_bylevel",
        "l2_leaf_reg reg_lambda",
        "max_leaves num_leaves",
        "min_data_in_leaf min_child_samples",
    ),
}
CANONICAL_NAMES = {
    library: {
        alias: group[0] for group in (*SHARED_GROUPS, *map(str.split, groups)) for alias in group
    }
    for library, groups in LIBRARY_GROUPS.items()
}


def get_library_name(estimator: object) -> str:
    """Return the top-level package that defines the class of `estimator`."""
    return type(estimator).__module__.partition(".")[0]


def get_canonical_name(library: str, name: str) -> str:
    """Return the name that all aliases of `name` share in `library`."""
    return CANONICAL_NAMES[library].get(name, name)


def merge_params(library: str, params: Params, overrides: Params) -> Params:
    """Return `params` with `overrides`, each of which replaces all of its aliases."""
    overridden_names = {get_canonical_name(library, name) for name in overrides}
    retained_params = {
        name: value
        for name, value in params.items()
        if name in overrides or get_canonical_name(library, name) not in overridden_names
    }
    return retained_params | overrides


def canonicalize_params(library: str, params: Params) -> Params:
    """Rename each alias. As in LightGBM, a value under the canonical name takes precedence."""
    renamed_params = {get_canonical_name(library, name): value for name, value in params.items()}
    return {name: params.get(name, value) for name, value in renamed_params.items()}


def match_aliases(library: str, params: Params, overrides: Params) -> Params:
    """Return `overrides` under the aliases that are set in an estimator object's `params`."""
    latest_overrides = {
        get_canonical_name(library, name): (name, value) for name, value in overrides.items()
    }
    matched_overrides: Params = {}
    for canonical_name, (name, value) in latest_overrides.items():
        set_aliases = [
            alias
            for alias in params
            if params[alias] is not None and get_canonical_name(library, alias) == canonical_name
        ]
        matched_overrides |= dict.fromkeys(set_aliases or [name], value)
    return matched_overrides
