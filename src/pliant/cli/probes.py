"""The checks of `pliant doctor`. They run in a child process, since a broken library can crash Python."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib import import_module, metadata
from typing import Any

Answer = dict[str, Any]

# The module to import for a library whose name differs from it, or whose top module loads no compiled code.
MODULES = {
    "charset-normalizer": "charset_normalizer",
    "fast-simplification": "fast_simplification",
    "llvmlite": "llvmlite.binding",
    "opencv-python-headless": "cv2",
    "pillow": "PIL.Image",
    "pycollada": "collada",
    "scipy": "scipy.spatial",
}
# Prefixes the answers, since a library may print to standard output too.
_MARK = "answer: "


def ask(questions: Sequence[Sequence[str]]) -> list[Answer]:
    """Run probes, each given as its name and its arguments. An answer's `problem` is None if all is well.

    If a probe crashes the child process, a new one runs the rest.
    """
    answers: list[Answer] = []
    while rest := questions[len(answers) :]:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__, json.dumps(rest)],
            capture_output=True,
            text=True,
            errors="replace",
        )
        answers += [json.loads(each) for each in re.findall(f"{_MARK}(.*)", child.stdout)]
        if len(answers) < len(questions):
            answers.append({"problem": f"it ends Python, with status {child.returncode}"})
    return answers


def _version(requirement: str) -> Answer:
    from packaging.requirements import Requirement

    wanted = Requirement(requirement)
    try:
        version = metadata.version(wanted.name)
    except metadata.PackageNotFoundError:
        return {"problem": "not installed"}
    fits = wanted.specifier.contains(version, prereleases=True)
    return {"version": version, "problem": None if fits else f"Pliant needs {wanted.specifier}"}


def _imports(name: str) -> Answer:
    import_module(MODULES.get(name, name))
    return {}


def _processor() -> Answer:
    """Numba's target, and how many of a kernel's lanes LLVM puts into one instruction for it."""
    from llvmlite import binding
    from numba.core.registry import cpu_target

    from pliant.kernels.lanes import WIDTH

    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=name, features=features)
    lanes = f"<{WIDTH} x float>"
    code = f"define {lanes} @f({lanes} %a, {lanes} %b) {{\n%c = fmul {lanes} %a, %b\nret {lanes} %c\n}}"
    assembly = machine.emit_assembly(binding.parse_assembly(code))
    instructions = len(re.findall(r"^\s+\w*mul", assembly, re.MULTILINE))
    return {
        "name": name,
        "features": re.findall(r"\+((?:s?sse|avx|fma|neon|sve)[\w.-]*)", features),
        "lanes": WIDTH,
        "vector_bits": 32 * WIDTH // instructions,
    }


def _threads() -> Answer:
    import torch

    from pliant.kernels.compiling import thread_count

    return {"cores": os.cpu_count(), "kernels": thread_count(), "torch": torch.get_num_threads()}


def _cache() -> Answer:
    """The kernel cache's folder. Numba chooses the first writable one when a kernel is declared."""
    from pliant.kernels.compiling import kernel

    def nothing() -> None: ...

    declared: Any = kernel(nothing)
    folder = declared.stats.cache_path
    return {"folder": folder, "writable": folder is not None}


def _gpu(recheck: str = "") -> Answer:
    """The GPUs, what `--device auto` chooses, and the least batch at which each workload goes to the GPU."""
    import torch

    from pliant.kernels import devices
    from pliant.kernels.gpu.check import verdict_on
    from pliant.kernels.gpu.verdict import Verdict

    chosen, _ = devices.parse_device("auto")
    reason = devices.why_no_cuda()
    if reason or (chosen != "auto" and not recheck):
        verdict = Verdict(reason)
    else:
        verdict = verdict_on(devices.own_card(), recheck=bool(recheck))
    least = verdict.least_batches()
    if chosen != "auto":
        auto, reason = devices.device_named("auto"), f"PLIANT_DEVICE is {chosen}"
    elif reason := verdict.problem or devices.why_no_gpu():
        auto = devices.HOST
    elif any(least.values()):
        auto, reason = devices.own_card(), "its results are the CPU's, for the work at which it is faster"
    else:
        auto, reason = devices.HOST, "the card's results are right, but it is faster at nothing"
    # Asking for their properties starts CUDA, which a driver that failed the check may not survive.
    count = 0 if verdict.problem else torch.cuda.device_count()
    cards = [torch.cuda.get_device_properties(index) for index in range(count)]
    return {
        "torch_cuda": torch.version.cuda,
        "card_count": torch.cuda.device_count(),
        "cards": [{"name": card.name, "memory_gib": round(card.total_memory / 2**30, 1)} for card in cards],
        "auto": str(auto),
        "reason": reason,
        "least_batches": least,
        "timings": [each._asdict() for each in verdict.timings],
    }


_PROBES: dict[str, Callable[..., Answer]] = {
    "version": _version,
    "imports": _imports,
    "processor": _processor,
    "threads": _threads,
    "cache": _cache,
    "gpu": _gpu,
}


def _answer(probe: str, *arguments: str) -> Answer:
    try:
        return {"problem": None, **_PROBES[probe](*arguments)}
    except Exception as error:  # A broken library may raise anything.
        return {"problem": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}


if __name__ == "__main__":
    for question in json.loads(sys.argv[1]):
        print(_MARK + json.dumps(_answer(*question)), flush=True)
