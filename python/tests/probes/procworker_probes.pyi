from pathlib import Path
from typing import Any

def echo(kind: str) -> Any: ...
def frames(num_envs: int, **options: object) -> Any: ...
def probe(
    num_envs: int, sign: Path | None = None, build: str | None = None, **options: object
) -> Any: ...

class WorkerError(RuntimeError):
    kind: str
    stack: str | None

class WorkerWarning(RuntimeWarning): ...
