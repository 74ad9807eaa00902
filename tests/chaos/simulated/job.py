"""The job and the supervisor that runs it, in virtual time."""

import contextlib
import os
import signal
from types import SimpleNamespace

from tests.chaos import job
from tests.chaos.simulated.engine import Child
from tests.chaos.simulated.waiting import Event


class Job(job.Job):
    """Takes the file system's own clock and its reuse of inodes out of a seed's story."""

    def __init__(self, stage, *arguments):
        super().__init__(*arguments)
        self.stage = stage

    def touched(self, path):
        for place in (self.place(path), self.place(path).parent):
            with contextlib.suppress(FileNotFoundError):
                os.utime(place, (self.stage.now(),) * 2, follow_symlinks=False)
        self.stage.scheduler.stir()

    def losing(self, path):
        if self.place(path).is_file():
            self.stage.keep_inode(self.place(path))


class Supervisor(Child):
    def __init__(self, stage, guest, env, workdir):
        self.stage, self.env = stage, env
        self.job = Job(stage, stage.plan, env, workdir, self._tell)
        self.may_run, self._code = Event(stage.scheduler), None
        self.may_run.set()
        super().__init__(stage.scheduler, guest.spawn("job", self._main))
        self.stdin = SimpleNamespace(write=self._terminate, close=self.kill)
        self.stdout = SimpleNamespace(fileno=lambda: None)
        self.scheduler.current.process.at_exit.append(self.kill)

    @property
    def returncode(self):
        code = super().returncode
        return self._code or 128 - code if code == -signal.SIGKILL else code

    @property
    def writing(self):
        return {os.fstat(file.fileno()).st_ino for file in self.job.open_files.values()}

    def _main(self):
        stage, env = self.stage, self.env
        life = self._life = stage.witness.started(
            env["DAYFLY_RUN_ID"], int(env["DAYFLY_ATTEMPT"]), self.job.tree
        )
        stage.log(f"the job starts from step {stage.plan.step_of(life.found)}")
        stage.log(f"its logs: {stage.plan.logs!a}")
        stage.happened("job")

        def note_end():
            life.ended = stage.now()
            stage.log(f"the job exits with {self.returncode}")
            stage.happened("saving")

        self.process.at_exit.append(note_end)
        running = self.job.run()
        try:
            while True:
                self.may_run.wait()
                stage.sleep(next(running))
        except StopIteration as end:
            life.code = end.value
            return end.value

    def _tell(self, changes, why):
        self.stage.witness.saw(self._life, changes, why)
        if why != job.LOG and self.stage.verbose:
            told = (f"{path[:60]!a} {(value or 'gone')[:8]!a}" for path, value in changes.items())
            self.stage.log(f"{why}: {', '.join(told)}")

    def _terminate(self, _data):
        self.job.is_stopping = self.stage.plan.on_sigterm == "saves"
        if self.stage.plan.on_sigterm == "dies":
            self._code = job.TERMINATED
            self.kill()
