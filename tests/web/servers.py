import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import uvicorn


@contextmanager
def serving(app):
    """Serve an app from a thread, and give its address."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def python(*arguments, **environment):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("RUBRICGATE_")}
    command, pipe = [sys.executable, *arguments], subprocess.PIPE
    with subprocess.Popen(
        command, env=inherited | environment, stdout=pipe, stderr=pipe, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serve_command(url, *options, **environment):
    """Run `rubricgate serve`, and give the process and the link that it printed."""
    arguments = ("-m", "rubricgate", "serve", "--store", url, "--port", "0", *options)
    with python(*arguments, **environment) as process:
        line = process.stdout.readline()
        assert line.startswith("Open "), process.communicate()
        yield process, line.split()[1]
