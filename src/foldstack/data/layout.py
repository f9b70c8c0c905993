"""Infer the id columns, the target columns and the sample submission's output columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from foldstack.config import Settings
from foldstack.data.empty_columns import find_empty_test_columns
from foldstack.data.id_search import find_id_format
from foldstack.data.ids import IdFormat, is_row_numbering
from foldstack.data.labels import find_class_columns
from foldstack.data.text import convert_to_text, is_non_missing, match_name
from foldstack.exceptions import FoldstackError, format_values

# The name given to a first column with an empty header. It can be the id, but never a feature.
ROW_LABEL_COLUMN = "(row label)"


@dataclass(frozen=True)
class Layout:
    """The role of each special column.

    Attributes:
        id_format: Builds the row ids from the train and test columns.
        target_columns: The train columns to predict.
        train_only_columns: The other train columns that are absent or empty in the test table.
        sample_id_columns: The sample's columns that identify a row.
        output_columns: The sample's columns that contain predictions. The rest are copied.
    """

    id_format: IdFormat
    target_columns: tuple[str, ...]
    train_only_columns: list[str]
    sample_id_columns: tuple[str, ...]
    output_columns: tuple[str, ...]

    @property
    def id_column(self) -> str | None:
        """The single id column, which is hidden from the models."""
        return self.id_format.columns[0] if len(self.id_format.columns) == 1 else None

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The columns of a composite id, which remain features."""
        return self.id_format.columns if self.id_column is None else ()


def infer_layout(
    train: pd.DataFrame, test: pd.DataFrame | None, sample: pd.DataFrame | None, settings: Settings
) -> Layout:
    """Infer the layout of raw tables. The column names of `test` must match those of `train`.

    Raises:
        FoldstackError: The target or the pairing of sample and test rows is ambiguous, or a
            setting names an absent column.
    """
    targets = _match_setting(settings.target, train.columns, "train", "target")
    if test is None:
        if not targets:
            raise FoldstackError("There is no test table to infer the target from. Set `target`.")
        id_columns = _match_setting(settings.id, train.columns, "train", "id")
        train_only = [name for name in train if match_name(name, settings.train_only or [])]
        return Layout(IdFormat.from_columns(id_columns), tuple(targets), train_only, (), ())
    if sample is not None and sample.shape[1] < 2:
        raise FoldstackError("The sample submission needs an id column and an output column.")

    empty_columns = find_empty_test_columns(train, test)
    absent_columns = [
        name
        for name in train.columns
        if (name not in test or name in empty_columns) and name != ROW_LABEL_COLUMN
    ]
    if not targets and sample is not None:
        targets = _find_placeholder_target(train, test, sample, absent_columns)
    test = test.drop(columns=[*empty_columns, *targets], errors="ignore")
    id_format, sample_id_columns = _infer_ids(train, test, sample, settings.id)

    header = [] if sample is None else list(sample.columns)
    non_id_columns = [name for name in header if name not in sample_id_columns]
    candidate_names = list(dict.fromkeys([*absent_columns, *targets]))
    named_targets = [
        name for column in non_id_columns if (name := match_name(column, candidate_names))
    ]
    if not targets:
        targets = named_targets or _infer_target_columns(
            train, absent_columns, non_id_columns, settings
        )
    elif len(named_targets) > 1 and set(named_targets) != set(targets):
        raise FoldstackError(
            f"The sample submission has several targets, {format_values(named_targets, 10)}, "
            f"but `target` is {format_values(targets, 10)}. List all of them, or remove `target`."
        )
    output_columns = [
        name
        for name in non_id_columns
        if sample is not None and not _is_copied(sample[name], test, targets, header)
    ]
    train_only_columns = [name for name in absent_columns if name not in targets]
    return Layout(
        id_format, tuple(targets), train_only_columns, sample_id_columns, tuple(output_columns)
    )


def _match_setting(
    value: str | Sequence[str] | None, columns: pd.Index, role: str, setting_name: str
) -> list[str]:
    """Return the columns that a setting names: one name, a list, or a comma-separated string."""
    if isinstance(value, str):
        value = [value] if match_name(value, columns) else list(filter(None, value.split(",")))
    matched_names = []
    for name in value or []:
        matched_name = match_name(name, columns)
        if matched_name is None:
            raise FoldstackError(
                f"The {role} table has no {setting_name} column {name!r}. "
                f"Its columns are {format_values(columns, 10)}."
            )
        matched_names.append(matched_name)
    return matched_names


def _find_placeholder_target(
    train: pd.DataFrame, test: pd.DataFrame, sample: pd.DataFrame, absent_columns: list[str]
) -> list[str]:
    """Return the targets if the test table has them as columns, filled with a constant."""
    header = list(sample.columns)
    filled_columns = test.columns.difference(absent_columns)
    test_names = [name for column in header if (name := match_name(column, filled_columns))]
    if len(test_names) < len(header) or _filter_by_classes(train, absent_columns, header[1:]):
        return []
    constant_names = [name for name in test_names if name in train and test[name].nunique() <= 1]
    if len(constant_names) != 1:
        raise FoldstackError(
            f"The test table has values in every column of the sample, {format_values(header)}. "
            "Set `target` (for `new`, --target)."
        )
    return constant_names


def _infer_ids(
    train: pd.DataFrame,
    test: pd.DataFrame,
    sample: pd.DataFrame | None,
    id_setting: str | list[str] | None,
) -> tuple[IdFormat, tuple[str, ...]]:
    """Return the id format of the train and test tables, and the sample's id columns."""
    id_columns = _match_setting(id_setting, test.columns, "test", "id")
    if sample is None:
        if id_setting is None and (default_name := match_name("id", test.columns)):
            id_columns = [default_name]
        return IdFormat.from_columns(id_columns), ()
    first_column = sample.columns[0]
    if id_setting is not None and not id_columns:
        return IdFormat.from_columns([]), (first_column,)

    id_columns = id_columns or _find_shared_id_columns(train, test, sample.columns)
    id_format = IdFormat.from_columns(id_columns)
    sample_names = [name for column in id_columns if (name := match_name(column, sample.columns))]
    is_named_in_sample = bool(id_columns) and len(sample_names) == len(id_columns)
    if is_named_in_sample and (id_setting or id_format.format_ids(test).is_unique):
        return id_format, tuple(sample_names)

    sample_ids = convert_to_text(sample[first_column])
    joined_format = find_id_format(sample_ids, test, id_columns if id_setting else ())
    if joined_format is None and id_columns:  # The alignment will report the mismatch.
        return id_format, tuple(sample_names) if is_named_in_sample else (first_column,)
    if joined_format is None:
        _check_positional_ids(sample_ids, len(test))
        return id_format, (first_column,)
    is_redundant_label = (
        joined_format.columns == (ROW_LABEL_COLUMN,)
        and joined_format.format_ids(test).tolist() == sample_ids.tolist()
        and is_row_numbering(sample_ids)
    )
    return id_format if is_redundant_label else joined_format, (first_column,)


def _find_shared_id_columns(
    train: pd.DataFrame, test: pd.DataFrame, header: Sequence[str]
) -> list[str]:
    """Return the first shared column that is unique, or else all columns shared with the sample."""
    shared_names = [name for column in header if (name := match_name(column, test.columns))]
    if len(shared_names) < 2:
        return shared_names
    for name in shared_names:
        if test[name].is_unique and (name not in train or train[name].is_unique):
            return [name]
    return shared_names


def _check_positional_ids(sample_ids: pd.Series, test_row_count: int) -> None:
    # A different row count gets a more specific error when the rows are aligned.
    if len(sample_ids) == test_row_count and not is_row_numbering(sample_ids):
        raise FoldstackError(
            f"The sample's ids, {format_values(sample_ids)}, are not row numbers and match no test "
            "columns. Set `id` to the column or columns that they are built from (for `new`, "
            "--id), or to [] if the sample lists the test rows in order (for `new`, --id '')."
        )


def _infer_target_columns(
    train: pd.DataFrame, absent_columns: list[str], header: list[str], settings: Settings
) -> list[str]:
    other_roles = [settings.weight, settings.split_by, *settings.drop, *(settings.train_only or [])]
    reserved_names = [name for name in other_roles if name]
    candidates = [name for name in absent_columns if not match_name(name, reserved_names)]
    if len(candidates) > 1:
        candidates = _filter_by_classes(train, candidates, header) or candidates
    if not candidates:
        raise FoldstackError(
            "The target is missing: the train table has no unused column that the test table "
            "lacks. Check the train file, or set `target` (for `new`, --target)."
        )
    if len(candidates) > 1:
        raise FoldstackError(
            f"The target could be any of {format_values(candidates, 6)}. "
            "Set `target` (for `new`, --target)."
        )
    return candidates


def _filter_by_classes(train: pd.DataFrame, candidates: list[str], header: list[str]) -> list[str]:
    """Return the `candidates` whose labels are named by the columns in `header`."""
    matching_names = []
    for name in candidates:
        labels = convert_to_text(train[name]).drop_duplicates()
        classes = labels[is_non_missing(labels)].tolist()
        if 1 < len(classes) <= len(header) and find_class_columns(classes, header):
            matching_names.append(name)
    return matching_names


def _is_copied(
    values: pd.Series, test: pd.DataFrame, targets: list[str], header: list[str]
) -> bool:
    """Return whether a non-id sample column repeats a test column or contains free text."""
    name = str(values.name)
    if match_name(name, targets):
        return False
    numbers = pd.to_numeric(values, errors="coerce")
    test_name = match_name(name, test.columns)
    if numbers.isna().all():
        return test_name is not None or any(match_name(target, header) for target in targets)
    if test_name is None:
        return False
    test_numbers = pd.to_numeric(test[test_name], errors="coerce")
    return sorted(numbers.dropna()) == sorted(test_numbers.dropna())
