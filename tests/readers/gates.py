from rubricgate import Accept, Criterion, Gate, Rubric, checks

CLEAN = ["It ships ", "today."]
LEAK = ["Write to kim@", "example", ".org today."]


def gate_of(check, *, field=None, **options):
    rubric = Rubric([Criterion("it", 1, check, required=True, field=field)])
    return Gate(rubric, {1: Accept()}, **options)


def private(**options):
    return gate_of(checks.no_pii(), **options)


def status_of(decision):
    return decision.result.criteria["it"].status
