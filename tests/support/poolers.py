"""PgBouncer in front of the test server."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo
from workers import eventually


@contextmanager
def pgbouncer(db, public_tmp, pool_size=6):
    """Gives a DSN. Connections take turns, so that anything left on one would be missed."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "Install pgbouncer: apt-get install pgbouncer"
    folder, server = Path(tempfile.mkdtemp(dir=public_tmp)), conninfo_to_dict(db.dsn())
    account = db.cluster.data.stat()
    os.chown(folder, account.st_uid, account.st_gid)
    (folder / "users").write_text('"Ann" ""\n')
    (folder / "ini").write_text(
        f"[databases]\n* = host={server['host']} port={server['port']}\n[pgbouncer]\n"
        f"unix_socket_dir = {folder}\nauth_type = trust\nauth_file = {folder}/users\n"
        f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\n"
        "server_reset_query_always = 1\n"
    )
    with subprocess.Popen([program, "-q", folder / "ini"], user=account.st_uid) as pooler:
        try:
            eventually((folder / ".s.PGSQL.6432").exists, 10)
            yield make_conninfo(db.dsn(), host=str(folder), port=6432)
        finally:
            pooler.kill()
