import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
import uvicorn

NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location / {{
            proxy_pass {upstream};
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
        }}
    }}
}}
"""


def program(name):
    """The path of a program that the test needs. Only CI insists on it."""
    if not (path := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        refuse = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        refuse(f"needs {name} on PATH")
    return path


@contextmanager
def https_proxy(upstream, folder):
    """Put nginx, with a new self-signed certificate, in front of an address, and give its own."""
    key = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1"
    request = f"req {key} -keyout key.pem -out cert.pem".split()
    subprocess.run([program("openssl"), *request], cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX.format(port=port, upstream=upstream))
    command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
    with subprocess.Popen(command) as nginx:
        try:
            while not (folder / "nginx.pid").exists():  # It is written once nginx listens.
                assert nginx.poll() is None, (folder / "error.log").read_text()
                time.sleep(0.02)
            yield f"https://127.0.0.1:{port}"
        finally:
            nginx.kill()


@contextmanager
def serving(app):
    """Serve an app from a thread and give its address. Any proxy counts as another host's."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", proxy_headers=False))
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
