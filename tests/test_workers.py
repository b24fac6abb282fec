"""Jobs in child processes."""

from builders import run


def test_jobs_inherit_the_callers_modules_and_need_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text("""
from neurofed.workers import run_jobs
print("script started", flush=True)
print(dict(run_jobs([("job", lambda: 42)])))
""")
    assert run("python", tmp_path / "script.py") == "script started\n{'job': 42}\n"
