"""A factual answer from the plain OpenAI SDK that goes to a person if it scores under 0.5.

Set OPENAI_API_KEY, and optionally OPENAI_BASE_URL and RUBRICGATE_MODEL.
"""

import os

from openai import OpenAI

from rubricgate import Accept, Criterion, Escalate, Gate, Review, Rubric, Ticket, checks

SOURCE = "The Øresund Bridge opened in 2000. It links Copenhagen with Malmö."

rubric = Rubric(
    [
        Criterion("gives_a_figure", 0.6, checks.matches(r"\d")),
        Criterion("brief", 0.4, checks.word_count(min=1, max=40)),
        Criterion("no_invented_numbers", 0, checks.numbers_grounded("source"), required=True),
    ],
    name="fact",
)


def ask_at_the_terminal(ticket: Ticket) -> Review:
    print(f"Please review: {ticket.context['question']}\nDraft: {ticket.output!r}")
    print(ticket.attempt.result)
    typed = input("Type the right answer, or ok to approve the draft: ")
    return Review.approve() if typed == "ok" else Review.edit(typed)


gate = Gate(rubric, {0.5: Accept(), 0: Escalate(to=ask_at_the_terminal)})
client = OpenAI()


@gate
def answer(question: str, source: str) -> str | None:
    completion = client.chat.completions.create(
        model=os.environ.get("RUBRICGATE_MODEL", "gpt-6.1-terra"),
        messages=[{"role": "user", "content": f"{source}\nAnswer from that text: {question}"}],
    )
    return completion.choices[0].message.content


if __name__ == "__main__":
    for question in ["In which year did the bridge open?", "How many metres long is it?"]:
        print(f"{question} -> {answer(question, SOURCE)!r}\n")
