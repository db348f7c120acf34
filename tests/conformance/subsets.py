"""Parts of the shipped suite, for entry points that have no tools or history."""

from rubricgate.testing import conformance_cases

# The way of reading a run changes no decision, so a few cases show that nothing leaks through it.
FEW = ("reject", "retry_with_feedback", "fallback")
WITHOUT_RETRIES = ("accept", "reject", "broken_check", "escalate", "gates_off")
ONE_TURN = (
    *WITHOUT_RETRIES,
    *("retry_with_feedback", "best_of_three", "fallback", "stronger_model", "meanwhile"),
    *("approval_of_an_earlier_draft", "edit", "half_an_answer_is_a_failed_attempt"),
    *("retry_without_feedback", "finish_reason", "model_fails_on_the_retry"),
)


def cases(driver, names, *, text=True, typed=True):
    """The named cases of the output stage, for an answer that is text, typed, or each in turn."""
    every = {
        case.name.partition("-output-")[2]: case
        for case in conformance_cases(driver, stages=["output"])
    }
    as_text = [every[name] for name in names]
    as_typed = [every[f"{name}-typed"] for name in names if f"{name}-typed" in every]
    return as_text * text + as_typed * typed
