from .driver import PROMPT, Driver, chunks


def function(gate, call):
    @gate
    def reply(prompt, feedback=None):
        return call.draft(feedback)

    return reply(PROMPT)


async def coroutine(gate, call):
    @gate
    async def reply(prompt, feedback=None):
        return call.draft(feedback)

    return await reply(PROMPT)


def generator(gate, call):
    @gate
    def reply(prompt, feedback=None):
        yield from chunks(call.draft(feedback))

    return "".join(call.show("stream", chunk) for chunk in reply(PROMPT))


async def async_generator(gate, call):
    @gate
    async def reply(prompt, feedback=None):
        for chunk in chunks(call.draft(feedback)):
            yield chunk

    return "".join([call.show("stream", chunk) async for chunk in reply(PROMPT)])


def run(gate, call):
    decision = gate.run(lambda prompt, feedback=None: call.draft(feedback), PROMPT)
    return call.show("decision", decision).unwrap()


async def arun(gate, call):
    async def reply(prompt, feedback=None):
        return call.draft(feedback)

    return call.show("decision", await gate.arun(reply, PROMPT)).unwrap()


DRIVERS = [
    Driver("decorator.function", function),
    Driver("decorator.coroutine", coroutine),
    Driver("decorator.generator", generator, output_types=(str,)),
    Driver("decorator.async_generator", async_generator, output_types=(str,)),
    Driver("gate.run", run),
    Driver("gate.arun", arun),
]
