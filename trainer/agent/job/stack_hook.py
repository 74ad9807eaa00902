"""Makes every process of the job's Python write its threads' stacks to a file on a signal, and carry on.

`python stack_hook.py FOLDER` installs it into that Python, from 3.8 on. It needs no right to trace a process,
which containers lack. It installs bar_hook.py too.
"""

import signal
import sys
import sysconfig
from pathlib import Path

NAME, BAR = "dayfly-stacks.txt", "dayfly-bar.txt"
SIGNAL = signal.SIGURG  # which does nothing to a process that has no handler
_HOOK = """\
try:
    import faulthandler, os
    faulthandler.register({signal}, os.open({file!a}, os.O_WRONLY | os.O_APPEND), chain=True)
except Exception:
    pass
"""


def install(packages: Path, folder: Path) -> None:
    (folder / NAME).touch()
    hook = _HOOK.format(signal=int(SIGNAL), file=str(folder / NAME))
    (packages / "dayfly_stacks.pth").write_text(f"import sys; exec({hook!a}, {{}})\n")
    (packages / "_dayfly_bars.py").write_bytes(Path(__file__).with_name("bar_hook.py").read_bytes())
    bars = f"import _dayfly_bars; _dayfly_bars.install({str(folder / BAR)!a})\n"
    (packages / "dayfly_bars.pth").write_text(bars)


if __name__ == "__main__":
    install(Path(sysconfig.get_path("purelib")), Path(sys.argv[1]))
