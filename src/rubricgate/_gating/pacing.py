"""How long to wait before a retry, and whether there is time for one."""

from .actions import Retry


def pause_before(
    retry: Retry, attempts: int, elapsed: float, error: Exception | None
) -> float | None:
    """Seconds to wait before the next attempt; `None` if it would start too late."""
    if retry.wait is None and retry.within is None:
        return 0.0
    import tenacity

    state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
    state.attempt_number = attempts
    state.start_time -= elapsed
    # Strategies may read the outcome, such as a Retry-After header on the exception.
    if error is None:
        state.set_result(None)
    else:
        state.set_exception((type(error), error, error.__traceback__))
    wait = retry.wait if callable(retry.wait) else tenacity.wait_fixed(retry.wait or 0)
    state.upcoming_sleep = wait(state)
    if retry.within is not None and tenacity.stop_before_delay(retry.within)(state):
        return None
    return state.upcoming_sleep
