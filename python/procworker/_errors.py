"""What tells of a failure."""


class WorkerError(RuntimeError):
    """A failure that the environments cannot go on from. Its text has the worker's stack."""

    kind: str = "Failed"
    """The name of procworker's `ErrorKind`, such as "Died", "Panicked" or "Timeout"."""
    stack: str | None = None
    """The worker's stack alone, if there is one."""


class WorkerWarning(RuntimeWarning):
    """Some environments failed or crashed, and are built anew."""
