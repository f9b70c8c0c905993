"""The HTML report, read with the standard library's parsers."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from support import make_competition, make_tables, write_competition

from foldstack import Competition, FoldstackError
from foldstack.storage.ledger import LedgerEntry, write_ledger
from foldstack.storage.output import OutputDirectory

SCRIPT_TAG = "<script>alert(1)</script>"
MATHTEXT = "$x^$"
IMPORTANCE_HEADING = "Permutation importance"


class ReportParser(HTMLParser):
    """Collects the page's tags and URLs, and the text of each section and each plot by heading."""

    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.urls = []
        self.plots = {}
        self._section_texts = [[]]
        self.feed(path.read_text(encoding="utf-8"))
        self.sections = {heading: texts for heading, *texts in self._section_texts}

    def handle_starttag(self, tag, attributes):
        values = dict(attributes)
        self.tags.add(tag)
        self.urls += [values[name] for name in ("src", "href") if name in values]
        if tag == "section":
            self._section_texts.append([])
        if tag == "img":
            svg = ElementTree.fromstring(base64.b64decode(values["src"].partition(",")[2]))
            self.plots[values["alt"]] = [element.text for element in svg.findall(".//{*}text")]

    def handle_data(self, data):
        if data.strip():
            self._section_texts[-1].append(data.strip())

    def get_caption(self, heading):
        return self.sections[heading][0]

    def get_chart_values(self, heading):
        cells = self.sections[heading][1:]
        return dict(zip(cells[::2], map(float, cells[1::2]), strict=True))


def train_and_parse(competition):
    competition.train()
    return ReportParser(competition.report())


@pytest.mark.parametrize(
    ("target_type", "expected_plots"),
    [
        ("binary", {"Calibration", "Confusion matrix"}),
        ("multiclass", {"Calibration", "Confusion matrix"}),
        ("regression", {"Residuals of y"}),
    ],
)
def test_page_is_self_contained_and_escapes_names(tmp_path, target_type, expected_plots):
    names = {"a": SCRIPT_TAG, "b": MATHTEXT, "low": SCRIPT_TAG, "mid": MATHTEXT}
    tables = [
        table.rename(columns=names).replace({"y": names}) for table in make_tables(target_type)
    ]
    competition = Competition(write_competition(tmp_path, target_type, tables, trials=2))
    result = competition.train()
    page = ReportParser(competition.report())
    assert {"linear", "knn", "stack", f"{result.cv_score:.5f}"} <= set(page.sections["Scores"])
    for heading in (IMPORTANCE_HEADING, "Drift from train to test", "Data profile"):
        assert {SCRIPT_TAG, MATHTEXT} <= set(page.sections[heading])
    fold_scores = list(page.get_chart_values("Fold scores").values())
    assert fold_scores == pytest.approx(result.record["fold_scores"], abs=1e-4)
    assert "script" not in page.tags
    assert all(url.startswith("data:") for url in page.urls)
    assert page.plots.keys() == {"Residual correlation", "Tuning progress"} | expected_plots
    if target_type == "multiclass":
        assert {SCRIPT_TAG, MATHTEXT} <= set(page.plots["Confusion matrix"])


def test_only_scored_uploads_are_plotted_while_the_output_is_locked(tmp_path):
    competition = Competition(write_competition(tmp_path, models=["linear"]))
    competition.train()
    entries = [
        LedgerEntry("", "slug", "", None, "roc_auc", 0.9, "", "", public_score=public_score)
        for public_score in (0.8, None, 0.85)
    ]
    output = OutputDirectory(tmp_path / "output")
    write_ledger(output.ledger_path, entries)
    with output.lock():
        page = ReportParser(competition.report())
    assert {"1", "2", "3"} & set(page.plots["CV score against public score"]) == {"1", "3"}
    assert page.get_chart_values(IMPORTANCE_HEADING)["a"] > 0


def test_report_before_training_names_the_remedy(tmp_path):
    with pytest.raises(FoldstackError, match="Run `foldstack train`"):
        Competition(write_competition(tmp_path)).report()


def test_importance_matches_the_analytic_value_under_the_original_names():
    train, test, _ = make_tables("regression", row_count=1500)
    for table in (train, test):
        table["date"] = np.datetime64("2020-01-01") + np.arange(len(table))
    page = train_and_parse(make_competition(train, test, metric="rmse", split="plain"))
    importance = page.get_chart_values(IMPORTANCE_HEADING)
    assert list(importance) == ["a", "b", "colour", "date"]
    # Shuffling a standard normal column with coefficient c adds 2 c**2 to the squared error.
    noise_deviation = 0.7
    for name, coefficient in {"a": 2, "b": 1}.items():
        expected = np.sqrt(noise_deviation**2 + 2 * coefficient**2) - noise_deviation
        assert importance[name] == pytest.approx(expected, rel=0.15)


def test_importance_of_a_wide_table_includes_its_last_informative_column():
    train, test, _ = make_tables(row_count=300)
    generator = np.random.default_rng(1)
    train, test = (
        pd.DataFrame(generator.normal(size=(len(table), 45))).add_prefix("noise").join(table)
        for table in (train, test)
    )
    page = train_and_parse(make_competition(train, test))
    assert next(iter(page.get_chart_values(IMPORTANCE_HEADING))) == "a"
    assert "40 columns to shuffle, out of 48" in page.get_caption(IMPORTANCE_HEADING)


def test_importance_names_imports_and_rejects_a_stale_run(tmp_path):
    train, test, sample = make_tables("regression")
    directory = write_competition(tmp_path, "regression", (train, test, sample), models=["knn"])
    competition = Competition(directory)
    competition.train()
    paths = [tmp_path / "oof.csv", tmp_path / "predictions.csv"]
    for table, path in zip((train, test), paths, strict=True):
        table[["id"]].assign(y=20 + 2 * table["a"] - table["b"]).to_csv(path, index=False)
    competition.import_predictions("teammate", *paths)
    competition.stack(method="mean")
    caption = ReportParser(competition.report()).get_caption(IMPORTANCE_HEADING)
    assert "through 'teammate' is not measured" in caption

    (directory / "features.py").write_text("def features(rows):\n    return rows.drop(columns='b')")
    caption = ReportParser(competition.report()).get_caption(IMPORTANCE_HEADING)
    assert "changed since the last run" in caption


@pytest.mark.parametrize(("target_type", "metric"), [("binary", "roc_auc"), ("regression", "rmse")])
def test_several_targets_get_separate_scores(target_type, metric):
    train, test, sample = make_tables(target_type)
    train["z"] = (train["b"] > 0).astype(int)
    page = train_and_parse(make_competition(train, test, sample.assign(z=0), metric=metric))
    assert {"y", "z"} <= set(page.sections["Target scores"])
    assert page.get_chart_values(IMPORTANCE_HEADING)["b"] > 0
