"""Catches a real model's invented claim, feeds it back, and gets a true answer. It needs no key.

Everything runs on this machine: a small chat model writes, and two others check what it wrote.
"""

import argparse
import os

from rich.console import Console
from rich.rule import Rule
from rich.text import Text

from rubricgate import (
    Accept,
    Criterion,
    Fallback,
    Gate,
    Retry,
    Rubric,
    add_context,
    capture,
    checks,
    drop_marked,
)

LOCAL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
HANDBOOK = {
    "shipping": "Standard shipping costs $5 and takes 4 days. We ship only within Canada.",
    "return": "Items can be returned within 30 days. Refunds go to the original payment method.",
    "warranty": "The Aria blender has a 2-year warranty. The warranty covers motor defects.",
}
QUESTIONS = [
    "How much does shipping cost?",
    "How long do I have to return an item, and how do I do it?",
    "Tell me about the blender's warranty.",
]

rubric = Rubric(
    [
        Criterion("true", 0.7, checks.grounded("sources"), required=True),
        Criterion("answers", 0.3, checks.relevant(), required=True),
    ],
    name="handbook-answer",
)
# If the retries fail too, the best draft is offered without its unsupported sentences.
trimmed = Fallback(using=drop_marked, then=Fallback("Sorry, I can't answer that."))
gate = Gate(rubric, {0.5: Accept(), 0: Retry(2, then=trimmed)})
console = Console(highlight=False, markup=False, emoji=False)


def search(question):
    return [passage for keyword, passage in HANDBOOK.items() if keyword in question]


def make_agent(chat):
    @gate
    def answer(question, feedback=None):
        add_context(prompt=question, sources=(passages := search(question)))
        prompt = f"Context: {' '.join(passages)}\n\nQuestion: {question}"
        if feedback:  # A model this small follows what comes last.
            prompt = (
                f"{feedback}\n\n{prompt}\nAnswer in one short sentence, using only the context."
            )
        return chat(prompt)

    return answer


def local_chat():
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    generate = transformers.pipeline("text-generation", LOCAL_MODEL, dtype="float32", device="cpu")

    def chat(prompt):
        messages = [{"role": "user", "content": prompt}]
        (reply,) = generate(messages, do_sample=False, max_new_tokens=70, return_full_text=False)
        return reply["generated_text"]

    return chat


def served_chat(name, url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = name
    if url:
        provider = OpenAIProvider(base_url=url, api_key=os.environ.get("OPENAI_API_KEY", "none"))
        model = OpenAIChatModel(name or "default", provider=provider, settings={"max_tokens": 120})
    return lambda prompt: Agent(model).run_sync(prompt).output


def plain(text):
    """Of the same length, on one line, and with nothing that a terminal would obey."""
    return "".join(char if char.isprintable() else " " for char in text)


def show(question, decision):
    console.print(Rule(question, align="left"))
    console.print(f"Sources: {' '.join(search(question))}", style="dim")
    for attempt in decision.attempts:
        if attempt.error:
            continue
        draft = Text(plain(attempt.output))
        failed = [part for part in attempt.result.criteria.values() if part.status != "passed"]
        for start, end in (span for part in failed for span in part.spans):
            draft.stylize("red underline", start, end)
        title = (
            "Without the marked sentences" if attempt.from_fallback else f"Attempt {attempt.number}"
        )
        console.print(f"\n{title}:", draft)
        for part in failed:
            console.print(f"  STOPPED by {part.name!r}: {plain(part.reason)}", style="red")
        if not failed:
            console.print(f"  ACCEPTED at {attempt.result.score:.2f}", style="green")
    console.print(f"\nThe customer gets: {plain(decision.output)}\n", style="bold")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a pydantic-ai model name, or the model's name at --url")
    parser.add_argument("--url", help="an OpenAI-compatible endpoint")
    options = parser.parse_args()

    console.print(f"Answers are written live by {options.model or options.url or LOCAL_MODEL}.")
    console.print("Loading the models. The first run downloads up to 1.6 GB.")
    rubric.warm_up()
    is_served = options.model or options.url
    answer = make_agent(served_chat(options.model, options.url) if is_served else local_chat())
    for question in QUESTIONS:
        with capture() as decisions, console.status(question):
            answer(question)
        show(question, decisions[0])


if __name__ == "__main__":
    main()
