import subprocess
import sys
from xml.etree import ElementTree

import pytest

from dayfly.record import bundle
from dayfly.report.pages import curve


@pytest.mark.parametrize("losses", [[0.0] * 3, [-1.0, 1e-9], [1 / (n + 1) for n in range(9999)]], ids=len)
def test_any_curve_fits_in_its_plot(losses):
    drawn = ElementTree.fromstring(curve.svg("loss", list(enumerate(losses, 1)), [(0, losses[0])]))
    line = drawn.find("{*}svg/{*}svg/{*}path[@class='line c0']")
    points = [tuple(map(float, point.split(","))) for point in line.get("d").removeprefix("M").split()]
    assert len(points) == min(len(losses), 400)
    assert all(0 <= x <= 100 and 0 <= y <= 100 for x, y in points)
    assert (points[0][1] < points[-1][1]) == (losses[0] > losses[-1])


def test_a_single_step_is_a_dot():
    drawn = ElementTree.fromstring(curve.svg("loss", [(1, 2.0)], [(0, 2.0)]))
    assert [dot.get("class") for dot in drawn.findall("{*}svg//{*}circle")] == ["speck c0", "ring c1"]


def test_the_machine_draws_it_from_the_bundle_and_without_pydantic(tmp_path):
    bundle.of_dayfly().write(tmp_path / "agent.zip")
    bundle.unpack(tmp_path / "agent.zip", tmp_path)
    script = """
import sys
sys.modules["pydantic"] = None
from dayfly.report.pages import curve
print(curve.__file__, curve.svg("loss", [(1, float("nan"))], []))
"""
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert said.startswith(str(tmp_path)) and "Loss by step" in said
