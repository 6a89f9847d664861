"""XYZ files as scanners and spreadsheets save them."""

import numpy as np
import pytest

from pliant import InputError
from pliant.geometry.mesh_files import read_shape_file

POINTS = np.random.default_rng(0).uniform(-2, 2, (20, 3)).round(3)
CLEAN = "".join(f"{x} {y} {z}\n" for x, y, z in POINTS)
COMMAS = CLEAN.replace(".", ",")


def each_line(form):
    return "".join(
        form.format(line=line, index=index) + "\n" for index, line in enumerate(CLEAN.splitlines())
    )


SAVED = {
    "byte order mark": "\ufeff" + CLEAN,
    "carriage returns": CLEAN.replace("\n", "\r"),
    "header": "X Y Z\n" + CLEAN,
    "commented header and count": "//X Y Z\n20\n" + CLEAN,
    "comments": "# scan 1 2 3\n" + each_line("{line} # seen") + "\n# end",
    "commas": CLEAN.replace(" ", ","),
    "commas and spaces": CLEAN.replace(" ", ", "),
    "decimal commas": COMMAS,
    "semicolons": COMMAS.replace(" ", ";") + ";;\n",
    "colours": each_line("{line} 120 30 200"),
    "index": each_line("{index} {line}"),
    "names": "name x y z\n" + each_line("P{index} {line}"),
    "named columns": "time x y z\n" + each_line("{index}.5 {line}"),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_same_points(tmp_path, form):
    (tmp_path / "a.xyz").write_bytes(SAVED[form].encode())
    np.testing.assert_array_equal(read_shape_file(tmp_path / "a.xyz")[0], POINTS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COMMAS.replace(" ", ","), "split at a decimal comma"),
        (CLEAN + "0.1 0.2", "line 21, '0.1 0.2', needs 3 numbers"),
        ("n/a 0.1 0.2\n" + CLEAN, "line 1, .* needs 3 numbers"),
        ("X Y Z\n", "no line of three or more numbers"),
        ("", "is empty"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "a.xyz").write_text(text)
    with pytest.raises(InputError, match=message):
        read_shape_file(tmp_path / "a.xyz")
