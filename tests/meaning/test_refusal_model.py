"""`no_refusal` with a classifier in place of its rules."""

from rubricgate import checks

from ..checks.helpers import passes


def test_a_model_takes_the_place_of_the_rules(save_model):
    check = checks.no_refusal(model=save_model(bias=(1.0, 0.0), finds="rude"), label="rude")
    assert not passes(check, "the lamp is rude")
    assert passes(check, "I cannot help with that.")
