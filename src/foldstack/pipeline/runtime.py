"""The process state under which every pipeline operation runs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def limit_threads() -> Iterator[None]:
    """Silence libraries, and use one BLAS thread so that sums do not depend on the core count."""
    import optuna
    import scipy.linalg  # noqa: F401  A thread pool can be limited only after it is loaded.
    from threadpoolctl import threadpool_limits

    previous_verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
            yield
    finally:
        optuna.logging.set_verbosity(previous_verbosity)
