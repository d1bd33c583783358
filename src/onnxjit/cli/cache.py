"""`onnxjit cache`."""

from onnxjit.cli import arguments, feeds, terminal
from onnxjit.errors import Fail, InvalidArgument
from onnxjit.runtime import cache_usage


def _amount(usage: cache_usage.Usage) -> str:
    return f"{terminal.counted(usage.files, 'file')}, {terminal.bytes_text(usage.bytes)}"


def info(as_json: arguments.Json = False) -> None:
    """Show where the cache is, and how full."""
    usage = cache_usage.usage()
    if as_json:
        terminal.say_json(usage._asdict())
    else:
        terminal.say(f"{usage.folder} holds {_amount(usage)}. Its limit is {terminal.bytes_text(usage.limit_bytes)}.")


def clear(as_json: arguments.Json = False) -> None:
    """Delete all compiled code and packed weights. Other files in the folder stay, and open models go on working."""
    usage = cache_usage.usage()
    cache_usage.clear()
    if as_json:
        terminal.say_json(usage._asdict())
    else:
        terminal.say(f"Deleted {_amount(usage)}, from {usage.folder}.")


def warm(
    model: arguments.Model,
    inputs: arguments.Inputs = None,
    shape: arguments.Shapes = None,
    general: arguments.General = True,
    device: arguments.Device = arguments.DeviceType.cpu,
    as_json: arguments.Json = False,
) -> None:
    """Compile a model into the cache, so that later processes start at once. With inputs or shapes, also run it."""
    session = arguments.open_model(model, 0, device)
    engine = session._engine
    if inputs or shape:
        feed = feeds.feed_for(session, inputs, arguments.shapes(shape))
        with terminal.progress("Running"):
            session.run(None, feed)
    if not engine.variants() or (not inputs and any(variant.values for variant in engine.variants())):
        raise InvalidArgument(
            "the model is compiled at its first feed, which decides a rank, an axis or a filter's size: "
            f"give typical inputs as NAME=FILE{'' if shape else ', or their sizes with --shape'}"
        )
    if general:
        with terminal.progress("Compiling the general program"):
            engine.compile_general()
    usage = cache_usage.usage()
    if not engine.is_cached():
        raise Fail(
            f"the model was compiled, but {usage.folder!r} did not keep it: "
            "check that it is writable, and that the disk and ONNXJIT_CACHE_MB leave room"
        )
    target, count = (engine.driver or engine.target).name, len(engine.variants())
    if as_json:
        terminal.say_json({"target": target, "programs": count, **usage._asdict()})
    else:
        terminal.say(
            f"Cached {terminal.counted(count, 'program')} for {target}. {usage.folder} holds {_amount(usage)}."
        )
