"""Both pages, as headless Chromium shows them."""

import functools
import json
import os
import signal

import pytest
from playwright.sync_api import sync_playwright

from dayfly.plan.receipt import current_receipt
from dayfly.record import curves, stores
from dayfly.record.formats import now
from tests.compare.evidence import example
from tests.harness import dayfly, wait_for
from tests.pages import made_up, tools
from tests.pages.made_up import HOSTILE

pytestmark = pytest.mark.slow
PAGES = made_up.RUNS | made_up.COMPARISONS
# The colours are read back from a canvas, as a computed one may be in any notation.
FAINTEST = """() => {
    const pen = document.createElement('canvas').getContext('2d', {willReadFrequently: true});
    const light = colour => {
        pen.fillStyle = colour;
        pen.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(v => ((v / 255 + .055) / 1.055) ** 2.4);
        return .2126 * r + .7152 * g + .0722 * b + .05;
    };
    const behind = one => {
        if (one.matches('.on-bar')) return getComputedStyle(one.previousElementSibling).fill;
        const colour = getComputedStyle(one).backgroundColor;
        return colour == 'rgba(0, 0, 0, 0)' ? behind(one.parentElement) : colour;
    };
    const found = [...document.querySelectorAll('body :not(title)')]
        .filter(one => [...one.childNodes].some(child => child.nodeType == 3 && child.data.trim()))
        .map(one => {
            const style = getComputedStyle(one);
            const [a, b] = [light(one.matches('text') ? style.fill : style.color), light(behind(one))];
            return [Math.max(a / b, b / a), one.textContent, a > b];
        });
    return found.sort((a, b) => a[0] - b[0])[0].concat(light(behind(document.body)));
}"""
OUT_OF_PLACE = """() => {
    const found = document.documentElement.scrollWidth > innerWidth ? ['the page'] : [];
    for (const area of document.querySelectorAll('.area')) {
        const card = area.closest('section').getBoundingClientRect();
        const boxes = [...area.querySelectorAll('text')].filter(one => one.textContent)
            .map(one => [one.textContent, one.getBoundingClientRect(), one.matches('.label')]);
        boxes.forEach(([text, a, isLabel], place) => {
            const meets = ([, b, other]) => isLabel == other && a.left < b.right && b.left < a.right
                && a.top < b.bottom && b.top < a.bottom;
            const sticksOut = a.left < card.left || a.right > card.right;
            if (sticksOut || boxes.slice(0, place).some(meets)) found.push(text);
        });
    }
    return found;
}"""


@functools.cache
def text_of(name):
    return PAGES[name]()


@pytest.fixture(scope="module")
def browser():
    if not (program := tools.chromium()):
        reason = "there is no Chromium: install it, or on Debian run `python -m tests.pages.tools`"
        if os.environ.get("CI") == "true":
            pytest.fail(f"{reason}; CI may not skip this test", pytrace=False)
        pytest.skip(reason)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        browser.close()


@pytest.fixture
def shown(browser, tmp_path):
    """Opens a page from a file. It must ask for nothing else, and raise no complaint."""
    # Without its policy, which would block a request before it is seen.
    tab = browser.new_page(bypass_csp=True, viewport={"width": 1100, "height": 800})
    file, heard = tmp_path / "page.html", []
    tab.on("request", lambda request: heard.append(request.url))
    tab.on("console", lambda message: heard.append(message.text))

    def shown(text):
        file.write_text(text, encoding="utf-8")
        tab.goto(file.as_uri())
        return tab

    yield shown
    tab.close()
    assert heard == [file.as_uri()]


@pytest.mark.parametrize("name", PAGES)
def test_a_page_can_be_read_light_and_dark_wide_and_narrow(shown, name):
    tab = shown(text_of(name))
    for scheme, width in (("light", 1100), ("dark", 360)):
        tab.emulate_media(color_scheme=scheme)
        tab.set_viewport_size({"width": width, "height": 800})
        contrast, text, _, background = tab.evaluate(FAINTEST)
        assert contrast >= 4.5, (scheme, text)
        assert background > 0.9 if scheme == "light" else background < 0.1
        assert tab.evaluate(OUT_OF_PLACE) == [], width
    assert not {"None", "nan", "inf"} & set(tab.text_content("body").split())
    assert len(text_of(name)) < 2 * 2**20


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("hostile", ["h1", "header .lines", ".alert", "#attempts", "#last", "#artifacts", "#timeline title"]),
        (
            "hostile machines",
            ["header", "pre", ".matrix", "#formulas", "#reliability", "#measured", "#notes"],
        ),
    ],
)
def test_markup_in_a_name_stays_text(shown, name, places):
    tab = shown(text_of(name))
    assert tab.locator("script, img").count() == 0 and tab.title().endswith("dayfly")
    for place in places:
        assert HOSTILE in " ".join(tab.locator(place).all_text_contents()), place


def test_the_policy_stops_a_script_that_got_in(browser):
    tab = browser.new_page()
    tab.set_content(text_of("no points").replace("<body>", "<body><script>document.title = 'ran'</script>"))
    assert tab.title() == "run · dayfly"
    tab.close()


def test_the_faster_machine_lies_to_the_right_and_the_cheaper_lower(shown):
    rows, tab = example().rows, shown(text_of("machines"))
    boxes = [dot.bounding_box() for dot in tab.locator("circle.dot").all()]
    places = range(len(rows))
    assert len(boxes) == len(rows) > 2
    assert sorted(places, key=lambda n: boxes[n]["x"]) == sorted(
        places, key=lambda n: rows[n].samples_per_minute
    )
    assert sorted(places, key=lambda n: -boxes[n]["y"]) == sorted(
        places, key=lambda n: rows[n].costs.million_samples
    )
    scores = [score.value for row in rows for score in row.scores]
    cells = tab.locator(".matrix .score, .matrix .unknown").all_inner_texts()
    assert cells == ["unknown" if value is None else f"{value:.2f}" for value in scores] and None in scores


@pytest.fixture
def reclaimed_once(workdir):
    run = """printf '{"step": %s, "loss": %s}\\n' 1 0.8 2 0.7 3 0.6 >>$DAYFLY_METRICS_FILE
        if [ $DAYFLY_ATTEMPT = 1 ]; then sleep 600; fi"""
    spec = {
        "provider": "local",
        "run": run,
        "env": {"PRIVATE": "not-for-the-page"},
        "options": {"local": {"rate": 36}},
    }
    (workdir / "job.json").write_text(json.dumps(spec))
    run_id = dayfly("up", "job.json", "--yes", "--json").json["run_id"]
    record = stores.find(run_id)
    wait_for(lambda: list(curves.read(record)))
    os.kill(int(current_receipt(record, now()).attempts[0].instance_id), signal.SIGTERM)
    return dayfly("watch", run_id, "--json").json


@pytest.mark.engine
def test_a_real_run_that_was_reclaimed_shows_both_attempts_and_their_loss(reclaimed_once, shown, workdir):
    receipt = reclaimed_once
    dayfly("status", receipt["run_id"], "--html", "run.html")
    text = (workdir / "run.html").read_text()
    tab = shown(text)
    assert f"${receipt['cost']['total_usd']}" in tab.inner_text(".tiles") and "not-for-the-page" not in text
    assert "provider_reclaimed" in tab.inner_text("#timeline") and "no GPU" in tab.inner_text("#timeline")
    lines = tab.locator("#objective .area path.line").all()
    assert [line.get_attribute("d") for line in lines] == ["M0,0 50,50 100,100"] * 2
