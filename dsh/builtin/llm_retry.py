"""`llm-retry`: retry a request after a transient failure, with bounded backoff."""

import math
from dataclasses import dataclass

from dsh import Context, Next, RequestError, Retry, warn


@dataclass
class Config:
    max_retries: int = 5
    """For each request; 0 turns retry off."""
    initial_delay_seconds: float = 1.0
    """The first wait. Each later wait doubles."""
    max_delay_seconds: float = 60.0
    """The longest wait."""

    def __post_init__(self) -> None:
        if self.max_retries < 0:
            raise ValueError("maxRetries must be 0 or more")
        if not 0 <= self.initial_delay_seconds <= self.max_delay_seconds < math.inf:
            raise ValueError("initialDelaySeconds must lie between 0 and a finite maxDelaySeconds")


def backoff(config: Config, attempt: int) -> float:
    """Return a delay that doubles with each attempt, with jitter so parallel runs drift apart."""
    import random

    doubled = config.initial_delay_seconds * 2.0 ** min(attempt - 1, 64)
    return round(min(doubled, config.max_delay_seconds) * random.uniform(0.75, 1), 3)


def apply(ctx: Context, config: Config) -> None:
    async def decide(error: RequestError, next: Next[Retry | None]) -> Retry | None:
        failure, asked = error.failure, error.failure.retry_after or 0
        if not failure.retryable or error.attempt > config.max_retries:
            return await next()
        if asked > config.max_delay_seconds:  # an earlier retry would be refused again
            warn(
                f"not retrying: the server asks for a wait of {asked:g} s",
                "to wait that long, raise maxDelaySeconds on the row 'llm-retry'",
            )
            return await next()
        return Retry(max(asked, backoff(config, error.attempt)))

    ctx.on("agent/request-error", decide)
