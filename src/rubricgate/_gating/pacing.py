"""How long to wait before a retry, and whether there is time for one."""

from .actions import Retry, as_seconds


def pause_before(
    retry: Retry, attempts: int, elapsed: float, deadline: float | None, error: Exception | None
) -> float | None:
    """Seconds to wait before the next attempt; `None` if it would start too late."""
    pause = _wait(retry, attempts, elapsed, error)
    limits = (limit for limit in (retry.within, deadline) if limit is not None)
    return None if any(elapsed + pause >= limit for limit in limits) else pause


def _wait(retry: Retry, attempts: int, elapsed: float, error: Exception | None) -> float:
    if not callable(retry.wait):
        return as_seconds("Retry(wait=)", retry.wait) or 0.0
    import tenacity

    state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
    state.attempt_number = attempts
    state.start_time -= elapsed
    # Strategies may read the outcome, such as a Retry-After header on the exception.
    if error is None:
        state.set_result(None)
    else:
        state.set_exception((type(error), error, error.__traceback__))
    try:
        return as_seconds("the wait that Retry(wait=) gave", retry.wait(state)) or 0.0
    except RuntimeError as fault:
        # tenacity.wait_exception says how long to wait after an exception, and a low score is none.
        if error is None and "exception is None" in str(fault):
            return 0.0
        raise
