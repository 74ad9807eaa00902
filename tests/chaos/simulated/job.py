"""The training job, and the keeper that runs it: what job.sh does, in virtual time."""

import contextlib
import shutil
from pathlib import Path
from types import SimpleNamespace

from tests.chaos.simulated.engine import Child
from tests.chaos.simulated.waiting import Event
from tests.chaos.witness import FILES, STEPS, contents, newest_in

STEP_SECONDS = 10


class Job(Child):
    def __init__(self, stage, guest, env):
        self.stage, self.env, self.writing = stage, env, set()
        self._told_to_stop, self.may_run = Event(stage.scheduler), Event(stage.scheduler)
        self.may_run.set()
        super().__init__(stage.scheduler, guest.spawn("job", self._main))
        self.stdin = SimpleNamespace(write=lambda _: self._told_to_stop.set(), close=self.kill)
        self.stdout = SimpleNamespace(fileno=lambda: None)
        self.scheduler.current.process.at_exit.append(self.kill)

    def _main(self):
        folder, stage = Path(self.env["DAYFLY_CHECKPOINT_DIR"]), self.stage
        life = stage.witness.started(self.env["DAYFLY_RUN_ID"], *newest_in(folder))
        stage.log(f"the job starts from step {life.found}")
        stage.happened("job")

        def note_end():
            life.ended = stage.now()
            stage.happened("saving")

        self.process.at_exit.append(note_end)
        try:
            for step in range(life.found + 1, STEPS + 1):
                stopping = self._told_to_stop.wait(STEP_SECONDS)
                self._save(folder, step)
                if stopping:
                    return 143
            Path(self.env["DAYFLY_OUTPUT_DIR"], "model").write_text("trained")
        except OSError:
            return 1
        life.finished = True
        return 0

    def _save(self, folder, step):
        (place := folder / f"checkpoint-{step}").mkdir(exist_ok=True)
        for name in FILES:
            data = contents(step, name)
            with (place / name).open("wb", buffering=0) as file:
                about = (place / name).stat()
                self.writing = {about.st_ino}
                for half in (data[:500], data[500:]):
                    self.may_run.wait()
                    file.write(half)
                    self.stage.date(place / name)
                    self.stage.sleep(0.3)
                self.writing = set()
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(folder / f"checkpoint-{step - 2}")
        self.scheduler.stir()
