import pytest

from neurofed.protocol.messages import Step
from neurofed.server.attendance import FIRST_DEADLINE_SECONDS, Attendance
from neurofed.settings.plan import Patience

SITES = ["a", "b", "c"]


class Scene:
    def __init__(self, **patience):
        self.now = 0
        self.attendance = Attendance(SITES, SITES, Patience(**patience), lambda: self.now)

    def open(self, phase="train", round=0, takers=SITES):
        self.step = Step(phase=phase, round=round, serial="", sites=3, training={}, model_bytes=0)
        self.attendance.begin()
        for site in takers:
            self.attendance.heard(site)
            self.attendance.asked(site, self.step)

    def after(self, seconds, missing, alive=SITES, hurry=False):
        self.now += seconds
        for site in alive:
            self.attendance.heard(site)
        return "".join(sorted(self.attendance.awaited(self.step, missing, hurry)))


@pytest.mark.parametrize(("sites", "quorum"), [(1, 1), (2, 2), (3, 2), (4, 3), (5, 3), (10, 6)])
def test_the_default_quorum_is_a_majority(sites, quorum):
    assert Attendance(list(map(str, range(sites))), [], Patience()).quorum == quorum


def test_a_silent_site_costs_one_wait_and_is_waited_for_again_once_it_is_back():
    scene = Scene()
    scene.open()
    assert [scene.after(s, "c", alive="ab") for s in (119, 2)] == ["c", ""]
    scene.attendance.gave_up_on("c")
    scene.open(round=1, takers="ab")
    assert scene.after(0, "c") == ""
    scene.open(round=2)
    assert scene.after(0, "c") == "c"


def test_a_slow_site_sets_its_own_deadline():
    scene = Scene()
    scene.open()
    assert scene.after(5000, "c") == "c"
    scene.attendance.answered("c")
    scene.open(round=1)
    assert [scene.after(s, "c") for s in (14_999, 2)] == ["c", ""]


def test_a_site_that_hangs_with_a_heartbeat_is_given_up_on():
    scene = Scene()
    scene.open()
    assert scene.after(FIRST_DEADLINE_SECONDS + 1, "c") == ""
    scene = Scene(deadline_seconds=30)
    scene.open()
    assert [scene.after(20, "c"), scene.after(0, "c", hurry=True), scene.after(20, "c")] == [
        "c",
        "",
        "",
    ]


def test_below_quorum_only_delivery_goes_on():
    scene = Scene()
    scene.open()
    assert scene.after(10**6, "bc", alive="a", hurry=True) == "bc"
    scene.open("deliver", takers="a")
    assert scene.after(0, "bc", alive="a") == ""


def test_training_starts_when_all_have_joined_and_are_still_there_or_the_admin_says_so():
    scene = Scene()
    scene.open("join", takers="ab")
    assert [scene.after(10**6, "c", "ab", hurry) for hurry in (False, True)] == ["c", ""]
    assert [scene.after(200, "", alive) for alive in ("bc", "abc")] == ["a", ""]


def test_a_masked_upload_is_not_held_to_the_plans_deadline():
    scene = Scene(deadline_seconds=30)
    scene.open()
    scene.step = scene.step.but(stage="masked")
    assert scene.after(60, "c") == "c"
    assert not scene.attendance.dropped(scene.step, "c")
    scene.after(200, "c", alive="ab")
    assert scene.attendance.dropped(scene.step, "c") == {"c"}


def test_an_upload_that_goes_on_is_waited_for_and_one_that_starts_over_is_not():
    scene = Scene()
    scene.open()
    scene.attendance.answered("c")
    scene.step = scene.step.but(stage="masked")
    scene.attendance.asked("c", scene.step)
    for offset in range(10):
        scene.attendance.moved("c", "send", offset)
        assert scene.after(500, "c") == "c"
    scene.attendance.moved("c", "send", 0)
    assert scene.after(500, "c") == ""
