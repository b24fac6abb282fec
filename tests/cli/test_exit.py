"""What a command prints last."""

from builders import run


def test_the_error_is_the_last_output_of_a_command_that_imports_timm(finished_run, tmp_path):
    (tmp_path / "broken.png").write_text("not an image")
    model = finished_run[0] / "model.safetensors"
    command = ["neurofed", "predict", model, "broken.png", "--out=predictions.csv"]
    output = run(*command, cwd=tmp_path, succeeds=False)
    assert "nanobind" not in output
    assert "broken.png" in output.splitlines()[-1]


def test_a_python_error_during_shutdown_is_still_printed():
    program = """
import atexit
from neurofed.startup import calm_garbage_collector
atexit.register(lambda: 1 / 0)
calm_garbage_collector()
calm_garbage_collector()
"""
    assert "ZeroDivisionError" in run("python", "-c", program)
