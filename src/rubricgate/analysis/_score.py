"""How does each output score?"""

from collections.abc import Iterator
from typing import Unpack

from .._datasets import Data
from .._gating import Gate
from .._scoring import Rubric
from ._batches import Batch, Options, ScoredRow


def score(rubric: Rubric | Gate, data: Data, **options: Unpack[Options]) -> Iterator[ScoredRow]:
    """Score each row of a data set.

    Args:
        rubric: The rubric, or a gate whose rubric is used.
        data: A JSON Lines, JSON or CSV file, or an iterable of rows.
        **options: `output_field`, `id_field`, `human_field` and `good_field` name the fields, and
            `encoding` the file's encoding. `concurrency` bounds the judge calls in flight,
            `executor` says where to score, `cache` is a file that keeps finished rows, and
            `progress` is called once a row.

    Returns:
        The results, in the order of the rows. Rows are read as results are asked for.

    Raises:
        ValueError: A row cannot be read. The message names its line.
    """
    scored = Batch(rubric, options).run(data)
    return (ScoredRow(row.id, result, row.where) for row, result in scored)
