"""The panels of a goal's picture: poses of the object as outlined shapes, all in one view."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pliant.geometry.measures import unit
from pliant.planning.language.layout import Place
from pliant.planning.object_surface import ObjectSurface
from pliant.planning.scene import PlanningScene
from pliant.planning.visualisation import obstacle_triangles
from pliant.splats.meshes import pinhole_z_buffer

_WIDTH, _HEIGHT, _CAPTION_HEIGHT, _LEGEND_HEIGHT, _GAP = 400, 320, 52, 28, 8  # pixels
_MAX_COLUMNS = 4
# Panels are drawn this many times as large, and shrunk to smooth their edges.
_SCALE = 2
_NOW, _GOAL, _MARKED, _OBSTACLE = (240, 130, 50), (50, 175, 100), (255, 240, 190), (165, 170, 185)
_TABLE, _GRID, _SHADOW, _GHOST = (248, 248, 248), (228, 228, 232), (215, 215, 220), (150, 150, 160)
_OUTLINE, _ARROW, _PLACE, _TEXT = (35, 45, 40), (25, 60, 200), (170, 20, 90), (20, 20, 20)
# The elevation and the azimuth in radians, for a scene that is flat and for one that is not.
_FROM_ABOVE, _OBLIQUE = (1.1, 0.0), (0.55, 0.35)
_MARKED_PARTS = {"rope": "one end", "cloth": "underside", "solid": "original top"}


class Panel(NamedTuple):
    """The particles' `pose` (P, 3) m if it is known, their pose `before`, and a goal's `dots` (n, 3) m."""

    caption: str
    pose: np.ndarray | None
    before: np.ndarray | None = None
    dots: np.ndarray | None = None
    arrows: Sequence[np.ndarray] = ()  # each (n, 3) m


class PanelRenderer:
    """Draws each of the `panels` in a view that fits them all, with the nearby places and obstacles."""

    def __init__(self, scene: PlanningScene, panels: Sequence[Panel], places: Mapping[str, Place]) -> None:
        self._scene, self._places, self._surface = scene, places, ObjectSurface(scene)
        self._panels = panels
        self._obstacles = obstacle_triangles(scene.local_start) + scene.frame.origin
        shown = np.vstack([each for panel in panels for each in (panel.pose, panel.dots) if each is not None])
        low, high = shown.min(0), shown.max(0)
        is_tall = high[2] - low[2] > 0.15 * scene.geometry.size
        # What is far from the object would make it too small to read.
        others = np.vstack([self._obstacles.reshape(-1, 3), *(each.position for each in places.values())])
        is_near = np.linalg.norm(others - others.clip(low, high), axis=1) < 0.6 * scene.geometry.size
        arrows = [path for panel in panels for path in panel.arrows]
        shown = np.vstack([shown, others[is_near]])
        if scene.ground is not None:
            shown = np.vstack([shown, self._on_table(shown)])
        self._fit_view(np.vstack([shown, *arrows]), *(_OBLIQUE if is_tall else _FROM_ABOVE))

    def _fit_view(self, points: np.ndarray, elevation: float, azimuth: float) -> None:
        right = np.array([np.cos(azimuth), np.sin(azimuth), 0])
        self._forward = np.cos(elevation) * np.cross([0, 0, 1], right) - [0, 0, np.sin(elevation)]
        axes = np.array([right, np.cross(self._forward, right), self._forward])
        local = (points - points[0]) @ axes.T
        self._centre = points[0] + (local.min(0) + local.max(0)) / 2 @ axes
        spans = np.ptp(local, axis=0)[:2] + 0.1 * self._scene.geometry.size
        self._pixels_per_metre = 0.86 * _SCALE * min(_WIDTH / spans[0], _HEIGHT / spans[1])
        # A distant camera, so that sizes can be compared across a panel.
        distance = 30 * _SCALE * _WIDTH / self._pixels_per_metre
        focal = distance * self._pixels_per_metre
        intrinsics = np.array([[focal, 0, _SCALE * _WIDTH / 2], [0, focal, _SCALE * _HEIGHT / 2], [0, 0, 1]])
        self._view = intrinsics @ np.column_stack([axes, [0, 0, distance]])

    def pictures(self) -> list[np.ndarray]:
        """(height, width, 3) RGB bytes for each panel."""
        found, nothing = [], np.empty((0, 3, 3))
        # The triangles of each pose that has been drawn, which the next pose is derived from.
        surfaces: dict[bytes, np.ndarray] = {}
        for panel in self._panels:
            ghost = nothing if panel.before is None else surfaces[panel.before.tobytes()]
            if panel.pose is None:
                body = nothing
            elif panel.before is None:
                body = self._surface.triangles(panel.pose)
            else:
                body = self._surface.carried(ghost, panel.before, panel.pose)
            if panel.pose is not None:
                surfaces[panel.pose.tobytes()] = body
            found.append(self._picture(panel, body, ghost))
        return found

    def _picture(self, panel: Panel, body: np.ndarray, ghost: np.ndarray) -> np.ndarray:
        """With the triangles (F, 3, 3) m of the object's `body`, and of the `ghost` of the step before."""
        image = np.full((_SCALE * _HEIGHT, _SCALE * _WIDTH, 3), _TABLE, np.uint8)
        spacing = self._draw_grid(image)
        if self._scene.ground is not None:
            image[self._faces(self._on_table(np.vstack([body, self._obstacles]))) >= 0] = _SHADOW
        image[_thickened(_borders(self._faces(ghost) >= 0))] = _GHOST
        self._draw_solids(image, body, _NOW if panel.before is None else _GOAL)
        for dot in () if panel.dots is None else self._project(panel.dots):
            radius = (3 if panel.pose is None else 5) * _SCALE
            cv2.circle(image, dot, radius, _GOAL if panel.pose is None else _ARROW, -1)
        for path in panel.arrows:
            _draw_arrow(image, self._project(path), _ARROW)
        return self._labelled(image, spacing if panel.before is None else None)

    def _draw_grid(self, image: np.ndarray) -> float | None:
        """Returns the spacing of its lines in m, or None if there is no table."""
        if self._scene.ground is None:
            return None
        width = _SCALE * _WIDTH / self._pixels_per_metre
        decade = 10 ** np.floor(np.log10(width / 6))
        spacing = float(max(each * decade for each in (1, 2, 5) if each * decade <= width / 5.99))
        for offset in spacing * np.arange(-30, 31):
            for ends in (
                [[offset, -3 * width], [offset, 3 * width]],
                [[-3 * width, offset], [3 * width, offset]],
            ):
                line = self._on_table(self._centre + np.pad(ends, ((0, 0), (0, 1))))
                cv2.polylines(image, [self._project(line)], False, _GRID, _SCALE)
        return spacing

    def _draw_solids(self, image: np.ndarray, body: np.ndarray, color: tuple[int, int, int]) -> None:
        """The object's triangles `body` (F, 3, 3) m and the obstacles, shaded, with the object outlined."""
        triangles = np.vstack([body, self._obstacles])
        if not len(triangles):
            return
        faces = self._faces(triangles)
        normals = unit(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]))
        colors = np.full((len(triangles), 3), _OBSTACLE, float)
        is_marked = np.zeros(len(triangles), bool)
        if len(body):
            is_marked[: len(body)] = self._surface.is_marked(normals[: len(body)] @ self._forward > 0)
            colors[: len(body)] = np.where(is_marked[: len(body), None], _MARKED, color)
        # Two-sided Lambertian shading, with the light above the viewer's left shoulder.
        light = 0.55 + 0.45 * np.abs(normals @ unit(np.array([-0.25, -0.45, 1.0])))
        # Cream in deep shade would look grey.
        light[is_marked] = (1 + light[is_marked]) / 2
        colors *= (light / 0.95).clip(max=1)[:, None]
        image[faces >= 0] = colors[faces[faces >= 0]]
        if len(body):
            own = self._faces(body) if len(self._obstacles) else faces
            is_body, own = own >= 0, own.clip(0)
            # The object shows through an obstacle, so that a loop behind a post is seen whole.
            image[is_body] = (colors[own[is_body]] + image[is_body]) / 2
            # Where neighbouring pixels show parts that are far apart on the object, one lies over the other.
            overlaps = _borders(self._surface.coordinates[own], self._surface.neighbourhood)
            is_layer = _borders(is_marked[own]) if self._scene.geometry.kind == "cloth" else False
            image[_thickened(_borders(is_body) | (is_body & (overlaps | is_layer)))] = _OUTLINE

    def _labelled(self, image: np.ndarray, spacing: float | None) -> np.ndarray:
        """The image at its final size, with the places and the grid's `spacing` in m."""
        for place in self._places.values():
            if place.direction is not None:
                ends = (
                    place.position + np.outer([-1, 1], place.direction) * 20 * _SCALE / self._pixels_per_metre
                )
                cv2.polylines(image, [self._project(ends)], False, _PLACE, _SCALE)
            cv2.circle(image, self._project(place.position[None])[0], 4 * _SCALE, _PLACE, _SCALE + 1)
        small = Image.fromarray(cv2.resize(image, (_WIDTH, _HEIGHT), interpolation=cv2.INTER_AREA))
        pen, font = ImageDraw.Draw(small), ImageFont.load_default(14)
        for name, place in self._places.items():
            column, row = (self._project(place.position[None])[0] / _SCALE).tolist()
            if 0 <= column < _WIDTH and 0 <= row < _HEIGHT:
                line = _lines(name, font, _WIDTH / 2, 1)[0]
                corner = _free_corner(np.array(small), (column, row), (int(font.getlength(line)) + 2, 17))
                pen.text(corner, line, _PLACE, font, stroke_width=2, stroke_fill=_TABLE)
        if spacing:
            pen.text((6, _HEIGHT - 20), f"grid: {100 * spacing:g} cm", _GHOST, font)
        return np.array(small)

    def _on_table(self, points: np.ndarray) -> np.ndarray:
        return points * [1, 1, 0] + [0, 0, self._scene.ground]

    def _project(self, points: np.ndarray) -> np.ndarray:
        """(n, 2) pixels of `points` (n, 3) m."""
        homogeneous = (points - self._centre) @ self._view[:, :3].T + self._view[:, 3]
        return (homogeneous[:, :2] / homogeneous[:, 2:].clip(1e-6)).clip(-1e6, 1e6).round().astype(np.int32)

    def _faces(self, triangles: np.ndarray) -> np.ndarray:
        """(height, width) the nearest of the `triangles` (F, 3, 3) m at each pixel, or -1."""
        corners, size = (triangles - self._centre).reshape(-1, 3), (_SCALE * _WIDTH, _SCALE * _HEIGHT)
        return pinhole_z_buffer(self._view, size, corners, np.arange(len(corners)).reshape(-1, 3))[0]


def _borders(values: np.ndarray, tolerance: float = 0.5) -> np.ndarray:
    """(height, width) where `values` (height, width, ...) differ from the next pixel's by `tolerance`."""
    values = values.reshape(*values.shape[:2], -1).astype(np.float32)
    found = np.zeros(values.shape[:2], bool)
    found[:-1] |= np.square(np.diff(values, axis=0)).sum(-1) > tolerance**2
    found[:, :-1] |= np.square(np.diff(values, axis=1)).sum(-1) > tolerance**2
    return found


def _thickened(mask: np.ndarray) -> np.ndarray:
    return cv2.dilate(mask.astype(np.uint8), np.ones((_SCALE + 1, _SCALE + 1), np.uint8)) > 0


def _free_corner(image: np.ndarray, point: tuple[float, float], size: tuple[int, int]) -> tuple[int, int]:
    """The top left pixel of a label of `size` near a `point`, where it hides the least of the `image`."""
    is_drawn = image.min(-1) < min(_SHADOW) - 10
    covered = cv2.boxFilter(is_drawn.astype(np.float32), -1, size, anchor=(0, 0), normalize=False)
    rows, columns = np.ogrid[: _HEIGHT - size[1], : _WIDTH - size[0]]
    gaps = np.hypot(
        np.clip(point[0], columns, columns + size[0]) - point[0],
        np.clip(point[1], rows, rows + size[1]) - point[1],
    )
    # Beyond 30 pixels it would no longer be read as the point's label.
    costs = covered[: rows.size, : columns.size] + np.abs(gaps - 8) + 1e3 * (gaps > 30)
    row, column = np.unravel_index(costs.argmin(), costs.shape)
    return int(column), int(row)


def _draw_arrow(image: np.ndarray, path: np.ndarray, color: tuple[int, int, int]) -> None:
    """Along `path` (n, 2) pixels, with a white rim that sets it off from any background."""
    along = unit((path[-1] - path[-4]).astype(float)) * 11 * _SCALE
    across = 0.45 * along[::-1] * [1, -1]
    head = np.array([path[-1], path[-1] - along + across, path[-1] - along - across]).round().astype(np.int32)
    cv2.polylines(image, [path[:-1], head, head[::-1][[0, 2]]], False, (255, 255, 255), 4 * _SCALE)
    cv2.polylines(image, [path[:-1]], False, color, 2 * _SCALE)
    cv2.fillConvexPoly(image, head, color)


def _lines(
    text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, width: float, most: int
) -> list[str]:
    """The printable characters of `text` in at `most` so many lines of `width` pixels, cut with "..."."""
    rest, found = "".join(filter(str.isprintable, " ".join(text.split())))[:200], list[str]()
    while rest and len(found) < most:
        count = max(
            each for each in range(1, len(rest) + 1) if each == 1 or font.getlength(rest[:each]) <= width
        )
        count = count if count == len(rest) or " " not in rest[:count] else rest.rindex(" ", 0, count + 1)
        found, rest = [*found, rest[:count]], rest[count:].lstrip()
    return [*found[:-1], found[-1] + "..."] if rest else found or [""]


def side_by_side(pictures: Sequence[np.ndarray], captions: Sequence[str], kind: str) -> np.ndarray:
    """(height, width, 3) RGB bytes: the captioned pictures in rows, and the legend for a `kind` of object."""
    rows = -(-len(pictures) // _MAX_COLUMNS)
    columns = -(-len(pictures) // rows)
    cell = _WIDTH + _GAP, _HEIGHT + _CAPTION_HEIGHT + _GAP
    sheet = Image.new("RGB", (columns * cell[0] + _GAP, rows * cell[1] + _LEGEND_HEIGHT), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(19)
    for index, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        left, top = _GAP + index % columns * cell[0], index // columns * cell[1] + _CAPTION_HEIGHT
        sheet.paste(Image.fromarray(picture), (left, top))
        for height, line in enumerate(reversed(_lines(caption, font, _WIDTH - 20, 2)), 1):
            pen.text((left + 2, top - 3 - 23 * height), line, _TEXT, font)
    _draw_legend(pen, rows * cell[1] + 10, kind)
    return np.array(sheet)


def _draw_legend(pen: ImageDraw.ImageDraw, row: int, kind: str) -> None:
    """In one line, whose middle is at the pixel `row`."""
    font, left = ImageFont.load_default(15), _GAP + 2.0
    for words, fill, outline in (
        ("now", _NOW, _OUTLINE),
        ("goal", _GOAL, _OUTLINE),
        (_MARKED_PARTS[kind], _MARKED, _OUTLINE),
        ("step before", _TABLE, _GHOST),
        ("obstacle", _OBSTACLE, _OBSTACLE),
    ):
        pen.rectangle((left, row - 7, left + 20, row + 7), fill, outline, 2)
        pen.text((left + 26, row - 9), words, _TEXT, font)
        left += 46 + font.getlength(words)
    pen.line((left, row, left + 14, row), _ARROW, 3)
    pen.polygon([(left + 22, row), (left + 11, row - 5), (left + 11, row + 5)], _ARROW)
    pen.text((left + 28, row - 9), "what moves (not the robot's path)", _TEXT, font)
