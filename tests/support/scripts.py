"""A script in a process of its own."""

import subprocess
import sys

from tables import create_customers

SCRIPT = """
import signal
import oml_pg as oml
# A test run that was started in the background hands down an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
print("top of the script")
oml.connect()
model = oml.train(oml.sync(table="customers"), "churned", name="churn", {options})
print("version", model.version)
"""


def start_script(db, tmp_path, options):
    create_customers(n_rows=5000)
    script = tmp_path / "no_guard.py"
    script.write_text(SCRIPT.format(options=options))
    return subprocess.Popen(
        [sys.executable, script],
        env={**db.environment(), "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
