"""What a twin consists of, and how that is stored in its file."""

import os
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch

from pliant._util.array_groups import section, sections
from pliant._version import __version__
from pliant.data.repair import Profile
from pliant.errors import InputError
from pliant.models import MODELS, Model
from pliant.twin.action_range import ActionRange
from pliant.twin.appearance import Appearance
from pliant.twin.migrations import FORMAT_VERSION, migrated
from pliant.twin.posterior import Posterior
from pliant.twin.tensor_file import read_tensor_file, write_tensor_file
from pliant.twin.training_log import TrainingLog
from pliant.twin.uncertainty import ErrorModel


@dataclass(eq=False, repr=False)
class TwinData:
    """The data of a `Twin`, which documents the fields."""

    model: Model
    settings: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    errors: ErrorModel | None = None
    actions: ActionRange | None = None
    appearance: Appearance | None = None
    profile: Profile = field(default_factory=Profile)
    posterior: Posterior = field(default_factory=Posterior)
    log: TrainingLog = field(default_factory=TrainingLog)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained file, whole or not at all."""
        config, config_arrays = self.model.config()
        appearance, appearance_arrays = (
            self.appearance.stored(self.model.object.structure) if self.appearance else (None, {})
        )
        header = {
            "format": "twin",
            "version": FORMAT_VERSION,
            "pliant": __version__,
            "model": self.model.name,
            "config": config,
            "settings": self.settings,
            "summary": self.summary,
            "actions": vars(self.actions) if self.actions else None,
            "appearance": appearance,
            "profile": self.profile.as_json(),
            "posterior": self.posterior.as_json(),
            "log": vars(self.log),
        }
        arrays = sections(
            config=config_arrays,
            parameters=self.model.state_dict(),
            errors=vars(self.errors) if self.errors else {},
            appearance=appearance_arrays,
        )
        write_tensor_file(path, header, arrays)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file of any format version so far."""
        header, arrays = read_tensor_file(path, "twin", FORMAT_VERSION)
        name = str(header.get("model"))
        if name not in MODELS:
            raise InputError(
                f"{path}: holds a {name!r} model, which must be from a newer Pliant; this one has "
                f"{', '.join(MODELS)}. Upgrade Pliant."
            )
        try:
            header, arrays = migrated(header, arrays)
            model = _stored_model(MODELS[name], header, arrays)
            errors, appearance = section(arrays, "errors"), None
            if values := header["appearance"]:
                appearance = Appearance.restore(values, section(arrays, "appearance"), model.object.structure)
            return cls(
                model=model,
                settings=dict(header["settings"]),
                summary=dict(header["summary"]),
                errors=ErrorModel(**errors) if errors else None,
                actions=ActionRange(**header["actions"]) if header["actions"] else None,
                appearance=appearance,
                profile=Profile.from_json(header["profile"]) if header["profile"] else Profile(),
                posterior=Posterior.from_json(header["posterior"]),
                log=TrainingLog.from_json(header["log"]),
            )
        except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
            raise InputError(f"{path}: the twin is damaged ({cause}). Copy it again.") from error


def _stored_model(kind: type[Model], header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    parameters = section(arrays, "parameters")
    for key, array in parameters.items():
        if not np.isfinite(array).all():
            raise ValueError(f"{key} is not finite")
    model = kind.from_config(header["config"], section(arrays, "config"))
    model.load_state_dict({key: torch.from_numpy(array) for key, array in parameters.items()})
    return model.eval()
