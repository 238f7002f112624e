"""Getting a command to the right server, once, within a deadline.

Everything here is written as coroutines against `link.Runtime`. The asyncio runtime suspends
in them. The blocking runtime never does, so `blocking.run` can drive the same code without a loop.
"""
