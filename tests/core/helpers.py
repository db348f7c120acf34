"""A rubric whose marks the output dictates, so that a test can ask for any score."""

from rubricgate import Criterion, Rubric


def dictated(name):
    def check(output, context):
        mark = output.get(name, True)
        if mark == "boom":
            raise RuntimeError("the check broke")
        return mark

    return check


RUBRIC = Rubric(
    [
        Criterion("main", 0.8, dictated("main")),
        Criterion("minor", 0.2, dictated("minor")),
        Criterion("safe", 0, dictated("safe"), required=True),
        Criterion("watched", 0, dictated("watched")),
    ],
    name="dictated",
    version=3,
)

SAYS_GOOD = Rubric([("good", 1, lambda output, context: "good" in output)])


def scoring(score, **marks):
    return {"main": score, "minor": score, **marks}
