from ._vector_env import Native

__all__ = ["serve", "spawn"]

def spawn(
    command: list[str],
    variables: dict[str, str],
    setup: bytes,
    makers: list[bytes],
    sends_final_observations: bool,
    options: dict[str, object],
) -> Native: ...
def serve(stack_pipe: int, stack_signal: int) -> str | None: ...
