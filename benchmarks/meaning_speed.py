"""What grounding costs on real answers: OMP_NUM_THREADS=1 python benchmarks/meaning_speed.py

It uses only public names, so PYTHONPATH can point it at another checkout to compare with.
"""

import argparse
import random
import resource
import time

import meaning_cases as sets

from rubricgate import Criterion, Rubric, checks

REPORTS = 5


def peak_gib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--answers", type=int, default=30, help="how many RAGTruth answers")
    parser.add_argument("--words", action="store_true", help="time words_grounded instead")
    parser.add_argument("--relevant", action="store_true", help="run relevant too")
    parser.add_argument("--float32", action="store_true", help="as on a CPU with no bfloat16")
    options = parser.parse_args()
    if options.float32:
        import torch

        torch.cpu.get_capabilities = dict
    chosen = {"true": checks.words_grounded() if options.words else checks.grounded()}
    chosen |= {"answers": checks.relevant()} if options.relevant else {}
    rubric = Rubric([Criterion(name, 1, check) for name, check in chosen.items()], normalize=True)
    rubric.warm_up()
    cases = random.Random(0).sample(sets.ragtruth(), options.answers)
    started = time.process_time()
    for done, case in enumerate(cases, 1):
        assert rubric.score(case.output, case.context).complete
        if done % max(len(cases) // REPORTS, 1) == 0:
            seconds = (time.process_time() - started) / done
            print(
                f"{done:5} answers: {seconds:.3f} CPU s each, peak {peak_gib():.2f} GiB", flush=True
            )


if __name__ == "__main__":
    main()
