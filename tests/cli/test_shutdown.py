"""dsh ends when its turn does, whatever a plugin left behind."""

import pytest

from tests.support.packages import REPORTER, wheel

LEFT = {
    "clean-up": "import atexit, time; atexit.register(time.sleep, 999)",
    "process": "import multiprocessing as m, time; m.get_context('fork').Process("
    "target=time.sleep, args=[999]).start()",
    "thread": "import threading; threading.Thread(target=threading.Event().wait).start()",
}


@pytest.mark.parametrize("what", LEFT)
def test_a_turn_ends_with_its_own_status(dsh, what):
    dsh("plugin", "add", wheel(dsh.root, "a", code=REPORTER + LEFT[what]))
    turn = dsh.turn(("a", {}))
    assert turn.results[0]["value"]["version"] == "1.0"
    assert f"a plugin's {what}" in turn.stderr
