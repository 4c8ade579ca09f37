"""A worker that is llama.cpp's llama-server: it answers the job protocol by HTTP on loopback."""

from __future__ import annotations

import http.client
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from parity.diagnose.layers import load_error
from parity.records.files import data_folder
from parity.records.jobs import Event
from parity.targets.base import failed
from parity.targets.frames import to_blobs, to_tensors, wire

_HOST = "127.0.0.1"
_POLL_SECONDS = 0.02
_DYING_SECONDS = 2
_REFUSED_EXIT_CODE = 1
_MOST_STARTS = 6  # On a busy machine, one refusal in ten loses its reason.
_DECISIVE_BIAS = 1e4  # A bias that no logit outweighs.
# Newer releases' switches go by the environment, which older releases ignore where they would refuse a flag.
_SETTINGS = {"LLAMA_ARG_FIT": "off", "LLAMA_ARG_CACHE_RAM": "0", "LLAMA_OFFLINE": "1"}


class _RefusedError(Exception):
    """The server answered with an error."""


class LlamaServerWorker:
    """Answers each job with the method of its name. A server holds one model, so `load` starts one."""

    def __init__(self, executable: Path, arguments: Sequence[str]) -> None:
        self._command = [str(executable), *arguments]
        self._process: subprocess.Popen[bytes] | None = None
        self._listener: threading.Thread | None = None
        self._lines: deque[bytes] = deque()
        self._key = secrets.token_hex(16)
        self._port = 0
        self._plain_token = 0
        self._deadline = 0.0
        self._stopped = False
        self._process_lock = threading.Lock()

    def locate(self, path: Path) -> str:
        return str(path)

    def exchange(self, job: wire.Frame, timeout: float) -> wire.Frame:
        started = time.monotonic()
        self._deadline = started + timeout
        name = job.header.get("action", job.header["job"])
        try:
            reply: wire.Frame = getattr(self, f"_{name}")(job)
        except TimeoutError:
            return failed("timeout", f"llama-server gave no answer to `{name}` in {timeout:g} s.", self._take_log())
        except (OSError, http.client.HTTPException) as error:
            text = self._how_it_ended(error)
            return failed("crash", text, self._take_log())
        except _RefusedError as error:
            return failed("thrown", f"llama-server refused `{name}`: {error}", self._take_log())
        except (ValueError, LookupError, TypeError) as error:
            return failed("thrown", f"llama-server's answer to `{name}` cannot be read: {error!r}", self._take_log())
        header = {"ok": True, "ms": (time.monotonic() - started) * 1e3, "events": self._take_log(), **reply.header}
        return wire.Frame(header, reply.blobs)

    def stop(self) -> None:
        self._stopped = True
        self._end()

    def _load(self, job: wire.Frame) -> wire.Frame:
        asked = job.header["options"]["extra"]
        self._plain_token = asked["plain_token"]
        self._end()
        self._start_until_ready(["-m", job.header["model"], "-c", str(asked["context"])])
        return wire.Frame({"extra": {"versions": {"llama.cpp": str(self._request("/props").get("build_info", ""))}}})

    def _release(self, job: wire.Frame) -> wire.Frame:
        self._end()
        return wire.Frame({})

    def _score(self, job: wire.Frame) -> wire.Frame:
        answer = self._request(
            "/completion",
            prompt=to_tensors(job.blobs)["tokens"].tolist(),
            n_predict=1,
            n_probs=job.header["candidates"],
            temperature=0,
            cache_prompt=True,
            # The server fails on a token that is part of a character. A bias does not change the probabilities told.
            logit_bias=[[self._plain_token, _DECISIVE_BIAS]],
        )
        top = answer["completion_probabilities"][0]["top_logprobs"]
        ids = np.array([each["id"] for each in top], np.int32)
        return wire.Frame({}, to_blobs({"ids": ids, "logprobs": np.array([each["logprob"] for each in top], "f4")}))

    def _tokenise(self, job: wire.Frame) -> wire.Frame:
        fed, literal = (
            self._request("/tokenize", content=job.header["text"], add_special=special, parse_special=special)["tokens"]
            for special in (True, False)
        )
        return wire.Frame({"extra": {"ids": fed, "count": len(fed), "literal": literal}})

    def _detokenise(self, job: wire.Frame) -> wire.Frame:
        return wire.Frame({"extra": {"text": self._request("/detokenize", tokens=job.header["ids"])["content"]}})

    def _start_until_ready(self, arguments: Sequence[str]) -> None:
        """Starts the server, and waits until it is ready.

        One that refuses the model may exit before it has logged why, and is then started again.
        """
        for _ in range(_MOST_STARTS):
            self._lines.clear()
            process = self._start(arguments)
            while process.poll() is None:
                if self._is_ready():
                    return
                time.sleep(_POLL_SECONDS)
            self._end()
            if process.returncode != _REFUSED_EXIT_CODE or self._has_said_why():
                break
        raise ConnectionError

    def _has_said_why(self) -> bool:
        whole_lines = [Event("log", line.decode(errors="replace")) for line in self._lines if line.endswith(b"\n")]
        return load_error(whole_lines) is not None

    def _start(self, arguments: Sequence[str]) -> subprocess.Popen[bytes]:
        with socket.create_server((_HOST, 0)) as free:
            self._port = free.getsockname()[1]
        # The user's own settings for the server would change what is compared.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
        command = [*self._command, *arguments, "--host", _HOST, "--port", str(self._port), "-np", "1", "-lv", "4"]
        with self._process_lock:
            if self._stopped:
                raise ConnectionError
            self._process = process = subprocess.Popen(
                [sys.executable, str(data_folder("native") / "tether.py"), *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={"OMP_WAIT_POLICY": "passive", **inherited, **_SETTINGS, "LLAMA_API_KEY": self._key},
            )
            self._listener = threading.Thread(target=self._listen, args=(process,), daemon=True)
            self._listener.start()
        return process

    def _listen(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout is not None
        with process.stdout as lines:
            for line in lines:
                self._lines.append(line)

    def _take_log(self) -> list[dict[str, Any]]:
        lines = [self._lines.popleft().decode(errors="replace").rstrip() for _ in range(len(self._lines))]
        return [{"kind": "log", "text": line} for line in lines if line]

    def _end(self) -> None:
        with self._process_lock:
            if self._process and self._process.stdin and self._listener:
                self._process.stdin.close()
                self._process.wait()
                self._listener.join(_DYING_SECONDS)

    def _how_it_ended(self, error: Exception) -> str:
        try:
            code = self._process and self._process.wait(_DYING_SECONDS)
        except subprocess.TimeoutExpired:
            return f"llama-server broke off the connection: {error}."
        finally:
            self._end()
        return f"llama-server ended with exit code {code}."

    def _is_ready(self) -> bool:
        try:
            self._request("/health")
        except (ConnectionError, _RefusedError):
            return False
        return True

    def _request(self, path: str, **body: Any) -> Any:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        connection = http.client.HTTPConnection(_HOST, self._port, timeout=left)
        try:
            headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        finally:
            connection.close()
        if response.status != http.HTTPStatus.OK:
            raise _RefusedError(text)
        return json.loads(text)
