"""Runs a script many times without paying for the OpenAI SDK's import each time.

`forking.py serve SCRIPT` waits on a socket. `forking.py` has it run the script under the caller's
environment, and exits with the script's status.
"""

import json
import os
import runpy
import socket
import sys

ADDRESS = "forking.sock"


def serve(script):
    import openai.resources.chat  # noqa: F401

    with socket.create_server(ADDRESS, family=socket.AF_UNIX) as server:
        print("ready", flush=True)
        while True:
            with server.accept()[0] as caller:
                if os.fork() == 0:
                    os.environ.update(json.loads(caller.makefile().readline()), OPENAI_API_KEY="made-up")
                    try:
                        runpy.run_path(script, run_name="__main__")
                        caller.sendall(b"passed")
                    finally:
                        os._exit(0)


def call():
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(ADDRESS)
        server.sendall(json.dumps(dict(os.environ)).encode() + b"\n")
        sys.exit(server.recv(9) != b"passed")


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1:] else call()
