from rubricgate import Criterion, Rubric


def result(check, output, **context):
    """The criterion's result, through a real rubric."""
    return Rubric([Criterion("it", 1, check)]).score(output, context).criteria["it"]


def status(check, output, **context):
    return result(check, output, **context).status


def passes(check, output, **context):
    found = result(check, output, **context)
    assert found.status != "error", found.reason
    return found.status == "passed"
