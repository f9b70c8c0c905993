"""Fail at installation, with the remedy, if a booster cannot load its system library."""

import sys
from importlib import import_module

from foldstack.exceptions import describe_exception

try:
    for name in ("lightgbm", "xgboost"):
        import_module(name)
except Exception as error:  # Each library raises its own exception type.
    sys.exit(describe_exception(error))
