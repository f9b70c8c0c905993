"""The manual's examples run as written, and its reference pages are complete."""

import dataclasses
import inspect
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, make_tables, write_competition
from typer.main import get_command
from typer.testing import CliRunner

import foldstack
from foldstack import Competition
from foldstack.cli import app
from foldstack.config import Settings, validate_settings
from foldstack.evaluation.metrics import METRICS
from foldstack.models.registry import BUILT_IN_MODELS
from foldstack.storage.records import Member, RunRecord

PAGE_PATHS = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL_TEST_ROW_COUNT = 92
# The regression target has a standard deviation above 2, which a constant prediction would score.
MAX_EXAMPLE_RMSE = 1.5


def read_page(page_name):
    return (ROOT / "docs" / page_name).read_text(encoding="utf-8")


def find_code_blocks(page_name):
    """Return the language and the text of each fenced block."""
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", read_page(page_name))


def parse_file_name(code):
    """Return the file name in the comment on the first line of `code`, or None."""
    match = re.match(r"# (\w+\.py)\n", code)
    return match[1] if match else None


def run_command(arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_page(page_name, monkeypatch):
    """Run a page's blocks in order, except `console` blocks, which need the network.

    A `text` block must be part of the preceding command's output.

    Returns:
        The globals of the Python blocks, and the output of each command.
    """
    namespace = {}
    outputs = []
    for language, text in find_code_blocks(page_name):
        if file_name := parse_file_name(text):
            Path(file_name).write_text(text)
        elif language == "python":
            exec(text, namespace)
        elif language == "text":
            assert text in outputs[-1]
        elif language == "sh":
            for program, *arguments in map(shlex.split, text.splitlines()):
                if program == "cd":
                    monkeypatch.chdir(*arguments)
                else:
                    outputs.append(run_command(arguments))
    return namespace, outputs


def find_undocumented_names(page_name, names):
    """Return the `names` that start no code span on the page."""
    documented_names = re.findall(r"`([\w-]+)[^`\n]*`", read_page(page_name))
    return sorted(set(names).difference(documented_names))


def list_anchors(path):
    headings = re.findall(r"(?m)^#+ (.+)", path.read_text(encoding="utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


USER_FILE_EXAMPLES = [
    pytest.param(code, id=f"{page_name}-{index}")
    for page_name in ("your-code.md", "api.md")
    for index, (_, code) in enumerate(find_code_blocks(page_name))
]


def test_tutorial_runs(monkeypatch):
    _, outputs = run_page("tutorial.md", monkeypatch)
    last_summary = [output for output in outputs if "Fold scores" in output][-1]
    assert "huber" in last_summary
    assert "product-lightgbm" in last_summary
    assert "failed" not in last_summary
    submission = pd.read_csv("output/submission.csv")
    assert len(submission) == TUTORIAL_TEST_ROW_COUNT
    pd.testing.assert_frame_equal(pd.read_csv("predictions.csv"), submission)


@pytest.mark.parametrize("code", USER_FILE_EXAMPLES)
def test_user_file_example_trains(code):
    Path(parse_file_name(code)).write_text(code)
    model_names = re.findall(r'(?m)^    Model\("(\w+)"', code) or ["linear"]
    settings = {"metric": "pinball" if "METRIC" in code else "rmse", "models": model_names}
    if "extra=" in code:
        extra_table, _, _ = make_tables("regression", seed=1)
        Path("input").mkdir()
        extra_table.drop(columns="id").to_csv("input/original.csv", index=False)
        settings["extra_file"] = "original.csv"
    directory = write_competition(Path(), "regression", trials=2, **settings)
    result = Competition(directory).train()
    assert sorted(result.leaderboard["name"]) == sorted(model_names)
    assert result.leaderboard["score"].max() < MAX_EXAMPLE_RMSE
    assert result.cv_score < MAX_EXAMPLE_RMSE
    assert "failed" not in result.summary


def test_python_page_runs(monkeypatch):
    namespace, _ = run_page("python.md", monkeypatch)
    assert namespace["result"].cv_score < 0.3
    assert Path("submission.csv").read_text().startswith("id,0,1,2\n")


def test_saved_models_page_runs(monkeypatch):
    result = Competition(write_competition(Path())).train()
    namespace, _ = run_page("saved-models.md", monkeypatch)
    assert namespace["probabilities"][:, 1] == pytest.approx(result.test_predictions, abs=1e-6)
    assert namespace["classifier"].cv_score_ < 0.3


def test_documented_experiment_commands_run():
    write_competition(Path(), "regression", models=None)
    shell_blocks = [text for language, text in find_code_blocks("workbench.md") if language == "sh"]
    for line in "".join(shell_blocks).splitlines():
        program, *arguments = line.split()
        if program == "foldstack" and "autogluon" not in line:
            run_command([*arguments, "--dry-run"] if arguments == ["submit"] else arguments)


def test_iris_example_runs(capsys):
    runpy.run_path(str(ROOT / "examples/iris_blending.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert re.findall(r"(\w+): .* test accuracy 1.00", output) == ["blend", "stack"]


@pytest.mark.parametrize("page_name", ["settings.md", "splits.md"])
def test_settings_example_is_valid(page_name):
    [(_, text)] = find_code_blocks(page_name)
    assert validate_settings(tomllib.loads(text)).split_by is not None


def test_settings_page_lists_every_setting_and_metric():
    page = read_page("settings.md")
    assert [name for name in Settings.model_fields if f"\n| `{name}` |" not in page] == []
    assert find_undocumented_names("settings.md", METRICS) == []


def test_commands_page_lists_every_command_and_flag():
    commands = get_command(app).commands
    listed_names = re.findall(r"(?m)^\| `([a-z]+)", read_page("commands.md"))
    assert sorted(listed_names) == sorted(commands)
    flags = [
        flag
        for command in commands.values()
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag.startswith("-")
    ]
    assert find_undocumented_names("commands.md", flags) == []


def test_api_page_lists_every_public_name():
    page = read_page("api.md")
    assert [name for name in foldstack.__all__ if not re.search(rf"[`#] ?{name}\b", page)] == []
    member_names = [*vars(Competition), *vars(foldstack.Result)]
    member_names += inspect.signature(foldstack.FoldStackClassifier).parameters
    for name in foldstack.__all__:
        public_object = getattr(foldstack, name)
        if dataclasses.is_dataclass(public_object):
            member_names += [field.name for field in dataclasses.fields(public_object)]
    public_names = [name for name in member_names if not name.startswith("_")]
    assert find_undocumented_names("api.md", public_names) == []


def test_method_page_lists_every_built_in_model():
    assert find_undocumented_names("method.md", BUILT_IN_MODELS) == []


def test_storage_page_lists_every_record_field():
    fields = RunRecord.model_fields | Member.model_fields
    field_names = [field.serialization_alias or name for name, field in fields.items()]
    assert find_undocumented_names("storage.md", field_names) == []


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [path.name for path in ROOT.glob("docs/*.md") if f"docs/{path.name}" not in readme] == []


@pytest.mark.parametrize("path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(path):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", path.read_text(encoding="utf-8")):
        relative_path, _, anchor = link.partition("#")
        target_path = path.parent / relative_path if relative_path else path
        assert target_path.exists(), link
        assert not anchor or anchor in list_anchors(target_path), link
