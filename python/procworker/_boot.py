"""The script that a worker runs. Its arguments are the caller's `sys.path`, and the extension."""

import faulthandler
import io
import os
import signal
import sys
from importlib.machinery import ExtensionFileLoader
from importlib.util import module_from_spec, spec_from_loader

STACK_SIGNAL = signal.SIGRTMAX - 2
"""The extension raises it to have the Python stack written, when the worker crashes or overruns."""


def main() -> None:
    *sys.path[:], path = sys.argv[1:]
    # A crash must lose no line.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)

    # This comes first, since the extension's handlers need the larger signal stack that it sets up.
    faulthandler.disable()
    read, write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    faulthandler.register(STACK_SIGNAL, write, all_threads=False)

    # It has to be the very file that the caller has loaded, even if that has been replaced since.
    loader = ExtensionFileLoader("procworker._native", path)
    spec = spec_from_loader(loader.name, loader)
    assert spec is not None
    native = sys.modules[loader.name] = module_from_spec(spec)
    loader.exec_module(native)
    sys.exit(native.serve(read, STACK_SIGNAL))


if __name__ == "__main__":
    main()
