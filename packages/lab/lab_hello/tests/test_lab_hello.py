def test_it_reports_its_life_cycle_and_every_event(harness, capsys):
    plugin = harness.mount("lab-hello")
    turn = harness.turn("hello")
    harness.unmount(plugin)

    said = ["plugin mounted", *(event.type for event in turn.events), "plugin disposed"]
    assert "turn/end" in said
    assert capsys.readouterr() == ("", "".join(f"lab-hello: {each}\n" for each in said))


def test_it_is_silent_once_unloaded(harness, capsys):
    harness.unmount(harness.mount("lab-hello"))
    capsys.readouterr()
    harness.turn("hello")
    assert capsys.readouterr().err == ""
