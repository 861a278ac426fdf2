import pytest

from dsh import DshError, Finish, LlmAdapter, LlmFailure, RequestError, Retry, TextDelta

BUSY = LlmFailure("SERVER", "busy", retryable=True)


class Flaky(LlmAdapter):
    def __init__(self, failures):
        self.failures = list(failures)

    async def stream(self, options):
        yield TextDelta(0, "half" if self.failures else "whole")
        yield Finish("error", self.failures.pop(0)) if self.failures else Finish("stop")


def turn(harness, *failures, **config):
    harness.mount("llm-retry", {"initialDelaySeconds": 0, **config})
    harness.ctx.llm.register_adapter(["flaky"], Flaky(failures))
    return harness.turn(model="flaky/m")


def decision(harness, failure, attempt):
    error = RequestError(failure, attempt, None)
    return harness.run(harness.ctx.waterfall("agent/request-error", error, last=lambda _: None))


def test_each_retry_is_an_event_and_partial_output_is_not_history(harness):
    done = turn(harness, BUSY, BUSY)
    assert done.kind == "completed"
    assert [retry["attempt"] for retry in done.data("request/retry")] == [1, 2]
    assert [message.text for message in done.session.messages] == ["test", "whole"]


@pytest.mark.parametrize("limit", [0, 2])
def test_retries_are_bounded(harness, limit):
    done = turn(harness, *[BUSY] * 3, maxRetries=limit)
    assert (done.failure, len(done.data("request/retry"))) == (BUSY, limit)


def test_a_lasting_failure_is_not_retried(harness):
    done = turn(harness, LlmFailure("AUTH", "bad key"))
    assert (done.failure.code, done.data("request/retry")) == ("AUTH", [])


@pytest.mark.parametrize(("attempt", "most"), [(1, 1), (2, 2), (4, 8), (7, 60), (5000, 60)])
def test_the_delay_doubles_up_to_the_cap(harness, attempt, most):
    harness.mount("llm-retry", {"maxRetries": 5000})
    assert 0.75 * most <= decision(harness, BUSY, attempt).delay <= most


def test_retry_after_is_honoured(harness):
    harness.mount("llm-retry")
    assert decision(harness, LlmFailure("RATE_LIMIT", "slow", True, 30), 1) == Retry(30)


def test_a_wait_past_the_cap_is_not_cut_short(harness, capsys):
    done = turn(harness, LlmFailure("RATE_LIMIT", "slow", True, 3600))
    assert (done.kind, done.data("request/retry")) == ("error", [])
    assert "a wait of 3600 s" in capsys.readouterr().err


def test_a_later_listener_hears_what_is_not_retried(harness):
    async def always(error, next):
        return Retry(7)

    harness.mount("llm-retry")
    harness.ctx.on("agent/request-error", always)
    assert decision(harness, LlmFailure("AUTH", "expired"), 1) == Retry(7)


@pytest.mark.parametrize(
    "config", [{"maxRetries": -1}, {"initialDelaySeconds": 61}, {"maxDelaySeconds": float("inf")}]
)
def test_bad_config_is_refused(harness, config):
    with pytest.raises(DshError, match=next(iter(config))):
        harness.mount("llm-retry", config)
