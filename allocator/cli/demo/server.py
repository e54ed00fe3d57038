"""The demo's node: on loopback, with a Redis and a data directory of its own that go when it ends."""

import os
import signal
import tempfile
from pathlib import Path

import httpx

from allocator.cli.demo.visitors import EXPERIMENTS, send_visitors, start_experiments
from allocator.runtime.serve import serve
from allocator.service.settings import Settings
from allocator.store.disk.datadir import BACKOFFICE_SOCKET, DataDir

_LINK_SECONDS = 7 * 86_400


def run_demo(port: int) -> None:
    # The user's own settings could name their real Redis or archive. Their case does not matter to Settings.
    for name in [name for name in os.environ if name.upper().startswith("ALLOCATOR_")]:
        del os.environ[name]
    failures: list[Exception] = []

    def on_ready(url: str, settings: Settings) -> None:
        try:
            _play(url, DataDir(settings.data_dir))
        except Exception as error:
            failures.append(error)
            signal.raise_signal(signal.SIGTERM)

    print("Starting a throwaway server...", flush=True)
    with tempfile.TemporaryDirectory(prefix="allocator-demo-") as folder:
        try:
            serve({"host": "127.0.0.1", "port": port, "workers": 1, "data_dir": folder}, on_ready)
        finally:
            # Under a deep temporary directory, the sockets were reached through a link outside it.
            if (link := Path(DataDir(Path(folder)).socket_path(BACKOFFICE_SOCKET)).parent).is_symlink():
                link.unlink()
    if failures:
        raise failures[0]
    print("\nThe demo has ended, and its data is gone.")


def _play(url: str, data: DataDir) -> None:
    from allocator.web.ui.sessions import sign_in_link

    token = data.admin_token.read_text()
    headers = {"Authorization": f"Bearer {token}"}
    # Without `trust_env`, a proxy variable cannot send the visitors or the token off this machine.
    with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
        start_experiments(client)
        stories = "\n".join(f"  {one.key:<17}{one.story}" for one in EXPERIMENTS)
        print(
            f"""
Open the dashboard (this link signs you in):

  {sign_in_link(url, token, _LINK_SECONDS)}

Every visitor is simulated. In the next minute:

{stories}

Be a visitor yourself, or use the other commands, in another terminal:

  curl '{url}/assign?experiment={EXPERIMENTS[0].key}&user_id=me'
  ALLOCATOR_DATA_DIR={data.root} allocator list

Ctrl-C ends the demo and deletes its data.
""",
            flush=True,
        )
        send_visitors(client)
