"""Language models as parsers, a command in closed loop, and goals from a generated image."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import pliant
from pliant import planning
from pliant.planning.language import chat_api
from pliant.planning.language.command import understand
from pliant.planning.language.schema import Vocabulary
from pliant.synthetic import Observer, Specimen, World, cameras_for
from tests.tables import ROPE_POINTS, lying, spring_twin

PLACES = ("red marker", "green bin", "slot")


def read(kind, command, model=None):
    return [each.as_dict() for each in understand(command, Vocabulary(kind, PLACES, ("slot",)), model)]


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            own.requests.append((self.path, self.headers["Authorization"], body))
            status, reply, *retry_after = own.replies.pop(0)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            for value in retry_after:
                self.send_header("Retry-After", value)
            self.end_headers()
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as own:
        own.requests, own.url = [], f"http://127.0.0.1:{own.server_port}/v1"
        threading.Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        yield own
        own.shutdown()


def test_an_endpoint_fills_the_schema(server, monkeypatch):
    monkeypatch.setenv("PLIANT_LLM_KEY", "secret")
    answer = (
        'Sure!\n```json\n{"steps": [{"action": "shape", "shape": "S", "part": "all", "place": null}]}\n```'
    )
    server.replies = [(400, {}), (200, {"choices": [{"message": {"content": answer}}]}), (302, {}), (200, [])]
    model = planning.Endpoint(server.url, "mine")
    assert read("rope", "wiggle it", model) == [{"action": "shape", "shape": "S"}]
    (path, key, first), (_, _, second) = server.requests
    assert (path, key, first["messages"][-1]["content"]) == (
        "/v1/chat/completions",
        "Bearer secret",
        "wiggle it",
    )
    assert "response_format" in first and "response_format" not in second
    for message in ("answered 302", "no chat completion"):
        with pytest.raises(pliant.InputError, match=message):
            read("rope", "wiggle it", model)
    assert len(server.requests) == 4
    with pytest.raises(pliant.InputError, match="must start with http"):
        planning.Endpoint("localhost", "mine")


FOLDED = (200, {"choices": [{"message": {"content": '{"steps": [{"action": "fold"}]}'}}]})


@pytest.mark.parametrize("tail", ["?api-version=1", "/?api-version=1", "/chat/completions?api-version=1#top"])
def test_an_endpoint_keeps_its_query(server, tail):
    server.replies = [FOLDED]
    assert read("rope", "halve it", planning.Endpoint(server.url + tail, "mine")) == [{"action": "fold"}]
    assert server.requests[0][0] == "/v1/chat/completions?api-version=1"


SAID = "No access with sk-secret or 0123456789abcdef."


@pytest.mark.parametrize(
    "reply",
    [
        (401, {"error": {"message": SAID, "code": 1}}),
        (404, {"error": SAID}),
        (400, [{"error": {"message": SAID}}]),
        (422, {"detail": SAID}),
        (502, f"<html><h1>{SAID}</h1>\n</html>".encode()),
        (200, {"error": {"message": SAID}}),
        (200, {"choices": [{"message": {"content": None, "refusal": SAID}}]}),
    ],
)
def test_a_server_s_message_is_shown_without_the_key(server, monkeypatch, reply):
    monkeypatch.setenv("PLIANT_LLM_KEY", "sk-secret")
    server.replies = [reply] * 2
    with pytest.raises(pliant.InputError, match=r"\(No access with \*\*\* or \*\*\*\)") as caught:
        read("rope", "halve it", planning.Endpoint(server.url + "?key=0123456789abcdef", "mine"))
    assert "secret" not in str(caught.value) and "abcdef" not in str(caught.value)


def test_a_key_that_is_no_header_is_refused_unshown(server, monkeypatch):
    monkeypatch.setenv("PLIANT_LLM_KEY", "sk-\nsecret")
    with pytest.raises(pliant.InputError, match="line break") as caught:
        read("rope", "halve it", planning.Endpoint(server.url, "mine"))
    assert "secret" not in str(caught.value) and not server.requests


def test_a_busy_server_is_asked_again_for_a_while(server, monkeypatch):
    monkeypatch.setattr(chat_api, "sleep", (waits := []).append)
    monkeypatch.setattr(chat_api, "time", lambda: 0)
    model, busy = planning.Endpoint(server.url, "mine"), (429, {"error": "Slow down"})
    server.replies = [(*busy, "7"), (*busy, "Thu, 01 Jan 1970 00:00:09 GMT"), (503, {}), FOLDED]
    assert read("rope", "halve it", model) == [{"action": "fold"}] and waits == [7, 9, 4]
    for replies, expected in (([busy] * 4, [1, 2, 4]), ([(*busy, "40")] * 2, [40])):
        server.replies = replies
        waits.clear()
        with pytest.raises(pliant.InputError, match=r"429 \(Slow down\)"):
            read("rope", "halve it", model)
        assert waits == expected and not server.replies


def test_a_local_model_reads_commands():
    model = planning.LocalModel()
    assert read("rope", "make the rope a U, then move the left end to the red marker", model) == [
        {"action": "shape", "shape": "U"},
        {"action": "move", "part": "left end", "place": "red marker"},
    ]
    assert read("solid", "turn it 45 degrees to the right", model) == [{"action": "turn", "degrees": -45}]


def test_a_command_keeps_the_goal_of_its_first_start():
    controller = planning.Controller(
        spring_twin("rope"),
        lying("rope"),
        planning.Command("move the right end 8 cm to the right"),
        samples=16,
        iterations=2,
    )
    assert controller.step().moves == 1 and controller.step().moves == 0
    assert controller.particles[-1, 0] == pytest.approx(ROPE_POINTS[-1, 0] + 0.08, abs=0.01)


@pytest.mark.parametrize("has_depth", [False, True])
def test_a_generated_image_is_lifted_to_a_cloud(has_depth):
    world = World(Specimen("rope"))
    observer, wanted = (
        Observer(world, cameras_for(world.specimen, 1)),
        world.points + np.array([0.08, 0.05, 0]),
    )
    (now,), (later,) = observer(), observer.photograph(wanted, world.gripper_position, noisy=False)
    truth = later.camera.cloud(later.depth, later.mask)
    inverse = (
        (lambda _: 3 / np.where(later.depth > 0, later.depth, later.depth[later.mask].max()) + 1)
        if has_depth
        else None
    )
    goal = planning.ImaginedGoal(
        "move it", now, lambda *_: later.color.repeat(2, 0).repeat(2, 1), depth_model=inverse
    )
    assert np.median(np.linalg.norm(goal.cloud[:, None] - truth, axis=-1).min(1)) < 0.005
    assert np.linalg.norm(goal.cloud.mean(0) - truth.mean(0)) < 0.03
    with pytest.raises(pliant.InputError, match="image model gave shape"):
        planning.ImaginedGoal("move it", now, lambda *_: "a picture")
