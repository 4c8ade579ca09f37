"""Which changes to files make `parity serve` check again."""

import shutil

from support import RELU, normal, save

from parity.checking.engine import Engine
from parity.model.cases import find_cases, write_data_set
from parity.records.options import Options
from parity.workflows.sites.serve import _real_inputs
from parity.workflows.sites.serve.files import FileWatcher
from parity.workflows.suites.settings import Settings
from parity.workflows.suites.suite import Suite


def test_a_change_is_told_once_when_the_files_have_settled(tmp_path):
    model, inputs = save(tmp_path / "model.onnx", RELU), tmp_path / "x.npy"
    watcher = FileWatcher(str(model), [f"x={inputs}"])
    assert not watcher.changed()
    for change in (lambda: inputs.write_bytes(b"new"), model.unlink, lambda: save(model, RELU)):
        change()
        assert [watcher.changed() for _ in range(3)] == [False, True, False]


def test_a_case_or_data_set_that_comes_or_goes_is_a_change_but_what_the_check_writes_is_not(tmp_path):
    save(tmp_path / "first/model.onnx", RELU)
    watcher = FileWatcher(str(tmp_path), [], tmp_path / "bugs")
    for change in (
        lambda: save(tmp_path / "deeper/second/model.onnx", RELU),
        lambda: write_data_set(tmp_path / "first", 0, input={"x": normal(1, 4)}),
        lambda: shutil.rmtree(tmp_path / "deeper"),
    ):
        change()
        assert [watcher.changed() for _ in range(3)] == [False, True, False]
    save(tmp_path / "bugs/relu/model.onnx", RELU)
    (tmp_path / "report.html").touch()
    assert not any(watcher.changed() for _ in range(3))


def test_a_picture_that_any_case_is_fed_is_watched_and_a_long_text_is_no_file(tmp_path):
    model = save(tmp_path / "a.onnx", RELU)
    picture = tmp_path / "cat.png"
    settings = Settings(tmp_path, models={"a.onnx": {"image": (str(picture),)}})
    suite = Suite(Engine(Options()), settings, {"text": ("word " * 2000,)})
    watcher = FileWatcher(str(model), _real_inputs(suite, find_cases(model)))
    picture.write_bytes(b"another cat")
    assert [watcher.changed() for _ in range(3)] == [False, True, False]
