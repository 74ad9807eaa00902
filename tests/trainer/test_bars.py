"""Progress bars, from the job's pipe through the stored log to a redirected `dayfly`."""

import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from rich.progress import Progress
from tqdm import tqdm

from dayfly.cli.views.plain_log import PlainLog, plain
from dayfly.record.bars import FrameLimiter, Pace
from dayfly.trainer.agent.job import bar_hook
from tests.harness import Rehearsal, dayfly, wait_for

RICH_JOB = """
import os, sys, time
from rich.console import Console
from rich.progress import Progress

with Progress() as progress, open(os.environ["DAYFLY_OUTPUT_DIR"] + "/own.txt", "w") as own:
    Console(file=own).print("[red]plain")
    progress.advance(progress.add_task("x" * 90 + os.environ["TOKEN"], total=10), 4)
    print("y" * 200)
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.05)
    print("\\x1b[31mred\\x1b[0m")
"""


class Pipe(io.TextIOBase):
    """Each write arrives alone, as it may from an unbuffered job."""

    def __init__(self):
        self.now, self.stored, self.shown = 0.0, b"", ""
        self.limiter, self.view = FrameLimiter(Pace(5, lambda: self.now)), PlainLog(now=lambda: self.now)

    def write(self, text):
        self.store(self.limiter.feed(text.encode()))

    def wait(self, seconds):
        self.now += seconds
        self.store(self.limiter.feed(b"", is_pause=True))

    def store(self, data):
        self.stored += data
        self.shown += self.view.feed(data)

    def lines(self):
        self.store(self.limiter.flush())
        return (self.shown + self.view.end()).splitlines()

    def bar(self, count, **options):
        for step in tqdm(range(count), file=self, mininterval=0, miniters=1, **options):
            self.now += 0.1
            yield step


def test_a_long_bar_with_inner_bars_gives_few_lines_and_keeps_the_jobs_own():
    pipe = Pipe()
    for step in pipe.bar(1000, desc="train"):
        if step % 250 == 0:
            list(pipe.bar(100, desc="eval", leave=False))
            tqdm.write(f"loss {step}", file=pipe)
    lines = pipe.lines()
    assert [line for line in lines if "|" not in line] == [f"loss {step}" for step in range(0, 1000, 250)]
    assert 12 < len(lines) < 30 and len(pipe.stored) < 6000 and "1000/1000" in lines[-1]
    assert any(line.startswith("eval") for line in lines) and "\x1b" not in pipe.shown


def test_a_bar_shows_between_lines_that_come_at_every_step():
    pipe = Pipe()
    for step in pipe.bar(100):
        tqdm.write(f"step {step}" if step % 2 else "", file=pipe)
    lines = pipe.lines()
    assert [line for line in lines if "|" not in line] == [f"step {n}" if n % 2 else "" for n in range(100)]
    assert 5 < len(lines) - 100 < 15


@pytest.mark.parametrize("pause", [0, 2])
def test_what_is_printed_under_a_bar_gets_a_line_of_its_own(pause):
    pipe, printed = Pipe(), [f"  loss [{step}]" for step in range(20)]
    pipe.write("loading")
    for step in (bar := tqdm(range(20), file=pipe, mininterval=0, miniters=1)):
        bar.set_postfix(lr=[1] * (step % 3))
        pipe.wait(pause)
        pipe.write(printed[step])
        pipe.write("\n")
    assert [line for line in pipe.lines() if "|" not in line] == ["loading", *printed]


def test_a_line_that_another_processs_bar_cuts_off_from_its_newline_is_kept():
    pipe, frame = Pipe(), "\r{}it [00:01, 9it/s]".format
    pipe.write(f"{frame(1)}{frame(2)}rank 1 failed{frame(3)}\n")
    assert "rank 1 failed" in pipe.lines()


def test_a_bar_with_text_of_its_own_at_the_end_is_not_split():
    pipe = Pipe()
    list(pipe.bar(100, bar_format="{l_bar}{bar}{r_bar} on gpu"))
    assert all(re.fullmatch(r".*\|.*\] on gpu *", line) for line in pipe.lines())


def test_the_frame_at_which_a_bar_rests_is_shown_once():
    pipe = Pipe()
    pipe.write("\r1%\r2%\r3%")
    for _ in range(100):
        pipe.wait(1)
    assert pipe.shown == "3%\n"


@given(
    st.lists(st.sampled_from([b"a", b" ", b"\t", b"\n", b"\r\n", b"\xff", b"\xc3\xa9"])), st.integers(1, 5)
)
def test_output_without_bars_is_stored_and_printed_unchanged(pieces, size):
    data, limiter = b"".join(pieces) + b"\n", FrameLimiter(Pace(5, lambda: 0))
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    stored = b"".join(limiter.feed(chunk, size % 2 == 0) for chunk in chunks) + limiter.flush()
    assert stored == data
    assert b"".join(plain(chunks, False)) == data


@given(st.lists(st.sampled_from(["frame", "inner", "line", "blank", "rich", "pause"])), st.integers(1, 9))
def test_no_line_is_lost_among_bars(events, size):
    pipe, written = Pipe(), []
    for number, event in enumerate(events):
        text = {"frame": "\r5%", "inner": "\r5%\n\r7%\x1b[A", "line": f"<{number}>\n", "blank": "\n"}.get(
            event, ""
        )
        written += [f"<{number}>"] if event == "line" else []
        for at in range(0, len(text), size):
            pipe.write(text[at : at + size])
        if event == "rich":
            pipe.store(pipe.limiter.draw(b"rich 9%") or b"")
        if event == "pause":
            pipe.wait(9)
    lines = pipe.lines()
    assert re.findall(r"<\d+>", "\n".join(lines)) == written
    assert all(line == "rich 9%" for line in lines if "rich" in line)


def test_a_rich_bar_writes_nothing_while_only_its_clock_moves(tmp_path):
    file = tmp_path / "bar"
    with Progress(console=Console(force_terminal=False)) as progress:
        task = progress.add_task("train", total=10, completed=3)
        bar_hook._draw(progress, str(file))
        assert "30%" in file.read_text()
        file.unlink()
        progress.update(task, description="waited for 5 s", refresh=True)
        bar_hook._draw(progress, str(file))
    assert not file.exists()


@pytest.mark.slow
def test_a_rich_bar_shows_while_it_runs_and_changes_nothing_else(workdir, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush-7f3a9c1e5b")
    (workdir / "train.py").write_text(RICH_JOB)
    seen = workdir.parent / "seen"
    run = Rehearsal({"provider": "local", "run": f"python train.py {seen} | cat", "secrets": ["TOKEN"]})
    run.launch()
    try:
        wait_for(lambda: "40%" in run.log(), 60)
    finally:
        seen.touch()
        run.watch()
    assert "x*** 40%" in run.log() and "hush" not in run.log()
    assert dayfly("logs", run.record.run_id).stdout.startswith("y" * 200 + "\nred\n")
    dayfly("fetch", run.record.run_id, "out", "--only", "own.txt")
    assert (workdir / "out" / "own.txt").read_text() == "plain\n"
