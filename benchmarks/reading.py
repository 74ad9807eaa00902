"""Peak memory and CPU time of the launcher's check of a dataset: `python benchmarks/reading.py [ROWS...]`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet

CHECK = """
import pathlib, re, sys, time
from dayfly.data import summary, dataset
rows = summary.summarize(dataset.Dataset(sys.argv[1]).rows(), 1024).rows
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(f"{rows:,} rows, {int(peak) / 1024:.0f} MB at the peak, {time.process_time():.1f} s of CPU")
"""


def rows(count: int) -> Iterator[dict[str, str]]:
    return ({"prompt": f"question {n} " * 20, "completion": f"answer {n} " * 140} for n in range(count))


def write(path: Path, count: int) -> None:
    if path.suffix == ".parquet":  # as one row group, the hardest case
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(rows(count))), path, compression="none")
        return
    with path.open("w") as file:
        if path.suffix == ".csv":
            file.write("prompt,completion\n")
            file.writelines(",".join(row.values()) + "\n" for row in rows(count))
        elif path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows(count))
        else:  # on one line
            file.writelines(("," if n else "[") + json.dumps(row) for n, row in enumerate(rows(count)))
            file.write("]")


if __name__ == "__main__":
    for suffix in (".jsonl", ".json", ".csv", ".parquet"):
        for count in map(int, sys.argv[1:] or (10_000, 100_000)):
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, f"rows{suffix}"), count)
                print(f"{suffix:9} {path.stat().st_size / 2**20:4.0f} MB: ", end="", flush=True)
                subprocess.run([sys.executable, "-c", CHECK, path], check=True)
