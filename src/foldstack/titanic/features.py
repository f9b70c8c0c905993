"""Titanic features.

Women and boys who travelled together mostly had the same outcome. Grouping them is an idea from
Chris Deotte's public Kaggle notebooks.
"""

from typing import Self

import numpy as np
import pandas as pd

NORMALIZED_TITLES = {
    "Mr": "Mr",
    "Master": "Master",
    "Mrs": "Mrs",
    "Mme": "Mrs",
    "Miss": "Miss",
    "Mlle": "Miss",
    "Ms": "Miss",
}
AGE_GROUP_COLUMNS = ["title", "Pclass"]
DEFAULT_SURVIVAL_RATE = 0.5


def features(frame: pd.DataFrame) -> pd.DataFrame:
    """Add the label-free features to the train and test rows, and drop the raw text columns."""
    title = frame["Name"].str.extract(r",\s*([^.]+)\.", expand=False)
    is_woman = frame["Sex"].str.lower() == "female"
    is_boy = title == "Master"
    default_title = is_woman.map({True: "Mrs", False: "Other"})
    ticket_holder_count = frame.groupby("Ticket")["Ticket"].transform("size")
    frame["title"] = title.map(NORMALIZED_TITLES).fillna(default_title)
    frame["woman"] = is_woman.astype(int)
    frame["boy"] = is_boy.astype(int)
    frame["family_size"] = frame["SibSp"] + frame["Parch"] + 1
    frame["party_size"] = np.fmax(ticket_holder_count, frame["family_size"])
    frame["fare_per_person"] = frame["Fare"] / ticket_holder_count
    frame["deck"] = frame["Cabin"].astype("str").str[0]
    frame["group"] = assign_groups(frame[is_woman | is_boy])
    return frame.drop(columns=["Name", "Sex", "Ticket", "Cabin"])


def assign_groups(frame: pd.DataFrame) -> pd.Series:
    """Return a group id for each passenger who shares a family or a ticket with another one."""
    ticket = frame["Ticket"].astype("str")
    surname = frame["Name"].str.split(",").str[0]
    ticket_prefix = ticket.str[:-1]  # A family's tickets often differ in the last digit.
    family_keys = [surname, frame["Pclass"], frame["Embarked"], ticket_prefix]
    group_ids = pd.Series(frame.index, frame.index)
    previous_ids = None
    # Connected components. A shared ticket also links nannies and married daughters to a family.
    while not group_ids.equals(previous_ids):
        previous_ids = group_ids
        group_ids = group_ids.groupby(family_keys, dropna=False).transform("min")
        group_ids = group_ids.groupby(ticket).transform("min").fillna(group_ids)
    return group_ids[group_ids.duplicated(keep=False)]


class GroupSurvivalTransformer:
    """Adds each group's survival rate and imputes ages, from a fold's training rows."""

    def fit(self, frame: pd.DataFrame, y: pd.Series) -> Self:
        """Count each group's survivors, and compute the median age by title and class."""
        self.group_outcomes_ = y.groupby(frame["group"]).agg(["sum", "count"])
        self.median_ages_ = frame.groupby(AGE_GROUP_COLUMNS)["Age"].median()
        return self

    def fit_transform(self, frame: pd.DataFrame, y: pd.Series) -> pd.DataFrame:
        """Fit, then transform the training rows, excluding each row's own label."""
        return self.fit(frame, y)._add_features(frame, excluded_labels=y)

    def transform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Transform rows that were not in the training set."""
        return self._add_features(frame, excluded_labels=None)

    def _add_features(self, frame: pd.DataFrame, excluded_labels: pd.Series | None) -> pd.DataFrame:
        outcomes = self.group_outcomes_.reindex(frame["group"])
        survivor_count, labelled_count = outcomes.to_numpy(float).T
        if excluded_labels is not None:
            survivor_count = survivor_count - excluded_labels.to_numpy()
            labelled_count = labelled_count - 1
        labelled_count = np.nan_to_num(labelled_count)
        survival_rate = survivor_count / np.maximum(labelled_count, 1)
        median_age = self.median_ages_.reindex(pd.MultiIndex.from_frame(frame[AGE_GROUP_COLUMNS]))
        return frame.drop(columns="group").assign(
            Age=np.where(frame["Age"].isna(), median_age, frame["Age"]),
            in_group=frame["group"].notna().astype(int),
            group_known=labelled_count,
            group_survival=np.where(labelled_count > 0, survival_rate, DEFAULT_SURVIVAL_RATE),
        )


FOLD_FEATURES = GroupSurvivalTransformer()
