"""Starting and watching the processes of `fx_process`."""

import multiprocessing
import os

import pytest

from builders import ROOT

_SERVER = multiprocessing.get_context("forkserver")


def _run(*arguments):
    import fx_process

    fx_process.main(*arguments)


class Fx:
    def __init__(self, arguments, cwd, env, log, kill):
        self.log = log
        log.touch()
        self.process = _SERVER.Process(
            target=_run, args=(arguments, cwd, os.environ | env, log, kill)
        )
        _SERVER.set_forkserver_preload(["fx_process"])
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(ROOT / "tests"))
            self.process.start()

    def finish(self, succeeds=True, tidy=True):
        """Return what it printed, with fx's line wrapping undone."""
        self.process.join(240)
        text = self.log.read_text()
        assert self.process.exitcode is not None, text
        assert (self.process.exitcode == 0) == succeeds, text
        assert not (tidy and "Traceback" in text), text
        return " ".join(text.split())
