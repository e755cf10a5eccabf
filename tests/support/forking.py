"""A Python that has done its imports already, because they take longer than most tests do.

`warm_python(*modules)` is the path of a program to use in place of `sys.executable`. It has a server, which
holds those modules, fork a real process with the caller's arguments, environment, folder and standard
streams. The program stands in for that process: it passes signals on, and ends as the process ends. In the
process, `sys.executable` is that program too, so a recorder's writer starts as quickly as the recorder.

A forked process has no terminal, inherits no other descriptor or limit, and ignores PYTHON* variables but
PYTHONUNBUFFERED. It says nothing about what a program imports, or about how much memory it starts with.
"""

# Each start runs this file, so what only the server or the tests need is imported where it is used.
import _thread
import marshal
import os
import signal
import socket
import sys
from contextlib import suppress

_STREAMS = (0, 1, 2)
_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
#: sqlite-utils loads these if they are installed. They start threads, which are unsafe to fork.
_KEPT_OUT = ("numpy", "pandas")
_pythons = {}
_pythons_lock = _thread.allocate_lock()


def warm_python(*modules):
    """The first call with these modules starts their server, which lives as long as this process."""
    with _pythons_lock:
        if modules not in _pythons:
            _pythons[modules] = _start_server(modules)
        return _pythons[modules]


def _start_server(modules):
    import atexit
    import shlex
    import shutil
    import subprocess
    import tempfile

    # Not under pytest's folder, whose path may be too long for a socket.
    folder = tempfile.mkdtemp(prefix="warm-")
    atexit.register(shutil.rmtree, folder)
    python = f"{folder}/python"
    with open(python, "w") as script:
        script.write(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", __file__, "run", python])} "$@"\n')
    os.chmod(python, 0o700)
    server = subprocess.Popen(
        [sys.executable, "-P", __file__, "serve", python, *modules],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=folder,
        start_new_session=True,
    )
    atexit.register(server.communicate)
    assert server.stdout.readline() == b"ready\n", "the fork server did not start"
    return python


def forked_pid(python, stand_in_pid):
    """The id of the process that does a stand-in's work, or None until there is one."""
    try:
        return int(os.readlink(f"{python}.{stand_in_pid}"))
    except FileNotFoundError:
        return None


def _stand_in(python, *arguments):
    signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    with socket.socket(socket.AF_UNIX) as server, server.makefile("rb") as replies:
        server.connect(f"{python}.socket")
        socket.send_fds(server, [b"."], _STREAMS)
        server.sendall(marshal.dumps((arguments, dict(os.environ), os.getcwd())))
        pid = marshal.load(replies)
        os.symlink(str(pid), draft := f"{python}.draft.{os.getpid()}")
        os.replace(draft, f"{python}.{os.getpid()}")
        for number in _PASSED_ON:
            signal.signal(number, lambda number, _: _send(pid, number))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
        status = marshal.load(replies)
    if status < 0:
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def _send(pid, number):
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def _serve(python, *modules):
    import gc
    import importlib
    import select

    gc.disable()
    sys.modules.update(dict.fromkeys(_KEPT_OUT))
    for name in ("atexit", "pkgutil", "runpy", "threading", "traceback", *modules):
        importlib.import_module(name)
    for name in _KEPT_OUT:
        del sys.modules[name]
    gc.freeze()
    gc.enable()
    sys.executable = python
    signal.signal(signal.SIGCHLD, _reap)
    listener = socket.create_server(f"{python}.socket", family=socket.AF_UNIX)
    os.write(1, b"ready\n")
    # Standard input ends when the tests' process does, however that happens.
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as caller:
            if os.fork() == 0:
                try:
                    listener.close()
                    _supervise(caller)
                finally:
                    os._exit(0)
    os._exit(0)


def _reap(*_):
    """Ignoring SIGCHLD would do, but would hide the forks' CPU time from whoever times the tests."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _supervise(caller):
    """Forks the caller's process and reports its id, then its status. If the caller dies, so does it."""
    import threading

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.close(1)  # whoever waits for the server must not have to wait for this process
    os.open(os.devnull, os.O_WRONLY)
    streams = socket.recv_fds(caller, 1, len(_STREAMS))[1]
    with caller.makefile("rb") as request:
        arguments, environment, folder = marshal.load(request)
    if (pid := os.fork()) == 0:
        caller.close()
        status = 1
        try:
            _take_over(streams, environment, folder)
            status = _run(*arguments)
        finally:
            os._exit(status)
    for stream in streams:
        os.close(stream)

    def kill_when_left():
        try:
            caller.recv(1)
        finally:
            _send(pid, signal.SIGKILL)

    threading.Thread(target=kill_when_left, daemon=True).start()
    try:
        caller.sendall(marshal.dumps(pid))
    except OSError:
        _send(pid, signal.SIGKILL)
    caller.sendall(marshal.dumps(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))


def _take_over(streams, environment, folder):
    os.setpgid(0, 0)  # not a session: Linux would give each fork as much CPU as the whole browser
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for stream, number in zip(streams, _STREAMS, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    buffering = 1 if environment.get("PYTHONUNBUFFERED") else -1
    # The server's own objects remember what kind of file they were opened on.
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", buffering, closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115


def _run(*arguments):
    """Does what `python ARGUMENTS` would, short of unloading the modules, and returns the exit status."""
    import atexit
    import threading
    import traceback

    status = 0
    try:
        _run_main(*arguments)
    except SystemExit as stop:
        status = stop.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return status


def _run_main(*arguments):
    import runpy

    match arguments:
        case ("-P", "-m", module, *rest) | ("-m", module, *rest):
            if arguments[0] != "-P":
                sys.path.insert(0, os.getcwd())
            if not hasattr(sys.modules.get(module), "__path__"):
                sys.modules.pop(module, None)  # or runpy warns that it is loaded already
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case (script, *_) if not script.startswith("-"):
            sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
            sys.argv = list(arguments)
            runpy.run_path(script, run_name="__main__")
        case _:
            os.execv(sys.orig_argv[0], [sys.orig_argv[0], *arguments])


if __name__ == "__main__":
    {"run": _stand_in, "serve": _serve}[sys.argv[1]](*sys.argv[2:])
