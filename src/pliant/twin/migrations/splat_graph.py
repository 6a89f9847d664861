"""A `splat-graph` twin of format 1 keeps its implicit step, and loses its network.

That network only scaled the step's constants, and was never found to improve on them.
"""

from pliant.twin.migrations.names import Arrays, Header

_NETWORKS = ("parameters/dynamics.network.", "parameters/dynamics.robot.")


def with_implicit_step(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    if header.get("model") != "splat-graph":
        return header, arrays
    kept = {key: array for key, array in arrays.items() if not key.startswith(_NETWORKS)}
    return header | {"config": header["config"] | {"is_implicit": True}}, kept
