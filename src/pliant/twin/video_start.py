"""Starting from the first frame of a colour capture, for a model that is made of Gaussians."""

from dataclasses import replace
from typing import TypeVar

from pliant.data.capture.reader import Capture
from pliant.data.episode import Episode
from pliant.data.origin import shifted_episode
from pliant.errors import InputError
from pliant.evaluation.evaluation import Evaluation, evaluate_predictions
from pliant.tracking.recording import Film
from pliant.twin.animate import animate_episode
from pliant.twin.initial_splats import InitialSplats
from pliant.twin.inputs import Input, as_episodes, lacks_depth, tracking_for
from pliant.twin.prediction import predict_points, repaired_for
from pliant.twin.storage import TwinData
from pliant.twin.video_scores import score_video

AnyTwin = TypeVar("AnyTwin", bound=TwinData)


def initial_splats_for(twin: TwinData, video: Capture | Film) -> InitialSplats:
    """The first frame as Gaussians. Passing them to the twin in place of the video saves time."""
    film = Film(video) if isinstance(video, Capture) else video
    kind, depth = tracking_for(twin.model)["structure"], "depth" in twin.settings.get("use", ())
    return InitialSplats.of(film, depth=depth, kind=kind, device=twin.model.device)


def started_from(
    twin: AnyTwin, source: Input | InitialSplats, observe: int | None
) -> tuple[AnyTwin, Episode, int | None]:
    """The twin with the Gaussians of a video, the episode that they start, and its one observed frame.

    Any other model gets the tracked episode of a video. An episode comes back as it is.
    """
    gaussians = twin.model.object.gaussians
    if gaussians is None and isinstance(source, Capture | Film):
        return twin, as_episodes([source], **tracking_for(twin.model))[0][0], observe
    if gaussians is None or not isinstance(source, Capture | Film | InitialSplats):
        return twin, source, observe  # type: ignore[return-value]
    initial = source if isinstance(source, InitialSplats) else initial_splats_for(twin, source)
    if observe not in (None, 1, 2):
        raise InputError(
            f"{initial.episode.label}: `observe` is {observe}, and `{twin.model.name}` starts from the first "
            "frame of a video alone. Leave it out."
        )
    local = initial.near_origin()
    return replace(twin, model=gaussians.reconstructed_model(local.splats, local.episode)), initial.episode, 1


def evaluate_from_video(twin: TwinData, sources: list[Input], observe: int | None) -> Evaluation:
    """As `Twin.evaluate`. Video is scored by its pictures, and by its tracks if it has depth.

    Episodes among the `sources` start from one frame too, so that all rows of the table are alike.
    """
    episodes, predictions, image_scores, untracked = [], [], {}, []
    for index, given in enumerate(sources):
        source = initial_splats_for(twin, given) if isinstance(given, Capture | Film) else given
        started, episode, _ = started_from(twin, source, observe)
        if isinstance(source, InitialSplats):
            animation = animate_episode(started, episode, 1, (), warn=False)
            image_scores[index] = score_video(animation, source.film, episode, 1)
            if lacks_depth(source.film):
                untracked.append(index)
            else:
                tracks, gaussians = source.film.episode.points, started.model.object.gaussians
                episode = replace(episode.frames(0, len(tracks)), points=tracks)
                assert gaussians
                started = replace(
                    twin, model=gaussians.restarted_model(shifted_episode(episode, -source.origin))
                )
        (repair,), _ = repaired_for(started, [episode], 1)
        episodes.append(repair.episode)
        predictions.append(predict_points(started, repair.episode, 1, carry_cloud=True))
    evaluation = evaluate_predictions(episodes, predictions, model=twin.model.name, observe=1, skip=untracked)
    evaluation.images.update(image_scores)
    return evaluation
