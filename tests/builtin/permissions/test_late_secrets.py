"""Secrets that come while a command runs, or that lie deep in the workspace."""

from concurrent.futures import ThreadPoolExecutor

from tests.builtin.sandbox.support import eventually, put, save


def test_a_command_never_sees_a_store_that_appears_or_is_replaced_while_it_runs(confined):
    user, signals = confined.root / "user", confined.workspace / "signals"
    put(user / ".zsh_history"), put(user / ".config/git/ignore", "public"), signals.mkdir()
    stores = [".zsh_history", ".npmrc", ".config/gh/hosts.yml"]

    def log_in():
        eventually((signals / "started").exists)
        for name in stores:
            save(user / name, "private")
        put(signals / "go")

    wait = "touch signals/started; until [ -e signals/go ]; do sleep 0.01; done"
    with ThreadPoolExecutor() as pool:
        pool.submit(log_in)
        result = confined.boot().bash(f"{wait}; cd; cat {' '.join(stores)} .config/git/ignore")
    assert result["stdout"] == "public"


def test_a_file_of_secrets_is_redacted_at_any_depth(machine):
    for number in range(2000):
        (machine.workspace / str(number)).mkdir()
    put(machine.workspace / "z/deep/.env", "DB_PASSWORD=deep-w7Kq93xLp\n")
    shown = machine.boot().succeeds("cut -d= -f2 z/deep/.env")
    assert shown == "[redacted: DB_PASSWORD]\n"
