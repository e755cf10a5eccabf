"""What recording costs live traffic, beside other relays, and how closely replay keeps time.

python -m bench.traffic [relays] [guard] [analysis] [first-token] [memory] [disk] [replay]

Without a name it runs every part, in about twenty minutes.
"""

import asyncio
import gc
import json
import random
import resource
import ssl
import sys
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from itertools import product
from pathlib import Path
from statistics import median

import trustme
import uvloop

from bench import relays
from bench.load import CHUNKS_A_SECOND, Heard, converse, percentile, request, serve_upstream, streams
from tests.support import chat
from tests.support.servers import query
from wiretape.core.recording import Chunk

CHUNKS = 250
ROUNDS = 3
NOISY_ROUNDS = 7
#: A relay that has fallen this far behind is not waited for.
PATIENCE_SECONDS = 60


class Bench:
    async def start(self, folder):
        authority = trustme.CA()
        self.root = folder / "root.pem"
        authority.cert_pem.write_to_path(self.root)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        self.ports = {"http": await serve_upstream(), "https": await serve_upstream(context)}

    @asynccontextmanager
    async def through(self, relay, scheme="http"):
        async with relays.running(relay, f"{scheme}://127.0.0.1:{self.ports[scheme]}", self.root) as running:
            await streams(running.port, 5, 5)
            await asyncio.sleep(0.5)
            yield running

    async def relays(self):
        print("| upstream | streams | relay | CPU a chunk | delay p50 | delay p99 | first token | memory |")
        print("|---|--:|---|--:|--:|--:|--:|--:|")
        for scheme, count in product(self.ports, (100, 400, 1000)):
            tls = ssl.create_default_context(cafile=self.root) if scheme == "https" else None
            direct = _delays(await streams(self.ports[scheme], count, CHUNKS, tls))
            print(_row(scheme, count, "direct", (None, *direct, None)))
            for relay in relays.installed():
                if count > 100 and relay not in (relays.wiretape, relays.nginx, relays.aimock):
                    continue  # it is saturated, and seconds behind
                try:
                    print(_row(scheme, count, relay.__name__, await self._relay(relay, scheme, count)))
                except (TimeoutError, ConnectionError):
                    print(f"| {scheme} | {count} | {relay.__name__} | did not keep up | | | | |", flush=True)

    async def _relay(self, relay, scheme, count):
        rounds = []
        async with self.through(relay, scheme) as running:
            for _ in range(1 if relay is relays.litellm else ROUNDS):
                rounds.append(await _round(running, count, judges=relay.__name__.startswith("wiretape")))
            if relay is relays.wiretape:
                whole = (
                    f"SELECT count(*) FROM calls WHERE outcome = 'complete' AND event_count = {CHUNKS + 3}"
                )
                assert _ask(running, whole) == ROUNDS * count, "calls were lost"
        return _medians(rounds)

    async def guard(self):
        """The two take turns, so that both meet the same noise."""
        async with self.through(relays.wiretape) as off, self.through(relays.wiretape_guarding) as on:
            rounds = [
                [await _round(each, 100, judges=True) for each in (off, on)] for _ in range(NOISY_ROUNDS)
            ]
        plain, guarding = map(_medians, zip(*rounds, strict=True))
        print(_row("http", 100, "wiretape", plain), _row("http", 100, "--guard error", guarding), sep="\n")

    async def analysis(self):
        delays = {relays.mitmdump: [], relays.wiretape_on_mitmproxy: []}
        for relay in [*delays] * NOISY_ROUNDS:
            async with self.through(relay) as running:
                large = [request("bench", "burst 20000") for _ in range(2 * CHUNKS // CHUNKS_A_SECOND)]
                heard, _ = await asyncio.gather(
                    streams(running.port, 100, 2 * CHUNKS),
                    converse(running.port, Heard(), large, 0.5, pause=1),
                )
                delays[relay].append(percentile(heard.delays, 99))
        theirs, ours = map(median, delays.values())
        print(f"Delay p99 beside 20,000-event calls: mitmdump {theirs:.1f} ms, wiretape {ours:.1f} ms")

    async def first_token(self):
        async def measure(port):
            """Back to back, and after pauses in which the processor's caches go cold."""
            medians = []
            for pause in (0, 0.03):
                heard = Heard()
                calls = [request("bench", "paced 1", 200_000) for _ in range(200)]
                await converse(port, heard, calls, pause=pause)
                medians.append(median(heard.first_tokens))
            return medians

        direct = await measure(self.ports["http"])
        for relay in relays.installed():
            async with self.through(relay) as running:
                warm, cold = (
                    ms - least for ms, least in zip(await measure(running.port), direct, strict=True)
                )
            print(f"{relay.__name__} adds {warm:.2f} ms to the first token, and {cold:.2f} ms after a pause")

    async def memory(self):
        async with self.through(relays.wiretape) as running:
            sizes = []
            started = time.monotonic()
            for _ in range(10):
                calls = ([request("bench", "paced 1", 1000) for _ in range(500)] for _ in range(10))
                await asyncio.gather(*(converse(running.port, Heard(), each) for each in calls))
                await _settled(running)
                sizes.append(running.memory_mb())
            stored = _ask(running, "SELECT count(*) FROM calls WHERE outcome = 'complete'") - 5
            print(f"{stored:,} short calls at {stored / (time.monotonic() - started):.0f} a second.")
            print("MB after each 5,000:", *map(round, sizes))
        async with self.through(relays.wiretape) as running:
            heard, sizes = Heard(), []
            events = 2**30 // len(chat.content(" word")) + 400
            job = asyncio.create_task(converse(running.port, heard, [request("bench", f"burst {events}")]))
            while not job.done() or _ask(running, _OPEN):
                sizes.append(running.memory_mb())
                await asyncio.sleep(0.05)
            await job
            print(f"One stream of {heard.size / 2**30:.1f} GB: {max(sizes):.0f} MB at the peak")

    async def disk(self):
        async with self.through(relays.wiretape) as running:
            before = _size(running)
            job = asyncio.create_task(streams(running.port, 100, CHUNKS))
            ages = []
            await asyncio.sleep(1.5)
            for _ in range(100):
                newest = _ask(running, "SELECT data FROM chunks ORDER BY id DESC LIMIT 1")
                ages.append((time.monotonic_ns() - int(newest.split(b'"T')[1][:18])) / 1e6)
                await asyncio.sleep(0.029)
            await job
            await _settled(running)
            print(f"The newest stored chunk, and so what kill -9 can lose, was {max(ages):.0f} ms old")
            sent = _ask(running, f"SELECT sum(byte_count) FROM calls WHERE event_count > {CHUNKS}")
            print(f"A stream takes {(_size(running) - before) / sent:.2f} times its bytes on disk")
            before, sent = _size(running), 0
            for data in _agent_turns():
                sent += len(data)
                await converse(running.port, Heard(), [data])
            await _settled(running)
            print(f"Of an agent's {sent / 2**20:.0f} MB, {(_size(running) - before) / sent:.1%} is stored")

    async def replay(self):
        counts = 100, 500
        for what, relay in (
            ("one recording", _replaying(1, "--call", 1)),
            ("as many recordings", _replaying(NOISY_ROUNDS * sum(counts), "--match", "order")),
        ):
            async with relays.running(relay, "", self.root) as running:
                for count in counts:
                    rounds = [await streams(running.port, count, CHUNKS) for _ in range(NOISY_ROUNDS)]
                    error = median(percentile(heard.waits, 99) for heard in rounds)
                    print(f"Replay's timing error p99 at {count} streams of {what}: {error:.1f} ms")


def _replaying(recordings, *options):
    def replay(folder, port, upstream, root):
        times = [100_000 + number * 1_000_000 // CHUNKS_A_SECOND for number in range(CHUNKS)]
        chunks = [Chunk(at_us, chat.content(f"T{at_us * 1000:018d};")) for at_us in times]
        chunks.append(Chunk(times[-1], chat.DONE))
        chat.store(folder / "wiretape.db", *(chat.recording(chunks) for _ in range(recordings)))
        return [relays.wiretape(folder, port, upstream, root)[0], "replay", *options, "--port", port]

    return replay


_OPEN = "SELECT count(*) FROM calls WHERE outcome = 'in_progress'"


def _ask(running, sql):
    return query(running.folder / "wiretape.db", sql)[0][0]


def _size(running):
    return _ask(running, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")


async def _round(running, count, *, judges):
    before = running.cpu_seconds()
    heard = await asyncio.wait_for(streams(running.port, count, CHUNKS), PATIENCE_SECONDS)
    # Judging is part of the cost.
    await (_settled(running) if judges else asyncio.sleep(0.2))
    cpu_us = (running.cpu_seconds() - before) / (count * CHUNKS) * 1e6
    return cpu_us, *_delays(heard), running.memory_mb()


def _medians(rounds):
    return [median(column) for column in zip(*rounds, strict=True)]


async def _settled(running):
    await asyncio.sleep(0.2)
    while _ask(running, "SELECT count(*) FROM _leases"):
        await asyncio.sleep(0.1)


def _agent_turns():
    """Each turn resends all before it. The text is random, so only sharing can make it small."""
    words = random.Random(1)
    history = [{"role": "system", "content": "paced 1"}]
    for _ in range(100):
        history += [{"role": role, "content": words.randbytes(1000).hex()} for role in ("assistant", "user")]
        body = json.dumps(chat.question(messages=history)).encode()
        yield b"POST /v1/chat/completions HTTP/1.1\r\nHost: bench\r\nContent-Length: %d\r\n\r\n%b" % (
            len(body),
            body,
        )


def _delays(heard):
    return percentile(heard.delays, 50), percentile(heard.delays, 99), median(heard.first_tokens)


def _row(scheme, count, name, figures):
    forms = ("{:.0f} µs", "{:.1f} ms", "{:.1f} ms", "{:.1f} ms", "{:.0f} MB")
    cells = ("" if value is None else form.format(value) for form, value in zip(forms, figures, strict=True))
    return f"| {scheme} | {count} | {name} | {' | '.join(cells)} |"


async def main(parts):
    bench = Bench()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # A collection in this process would be taken for a delay in the relay.
    gc.disable()
    with tempfile.TemporaryDirectory() as folder:
        await bench.start(Path(folder))
        for part in parts or ("relays", "guard", "analysis", "first-token", "memory", "disk", "replay"):
            await getattr(bench, part.replace("-", "_"))()
            gc.collect()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        uvloop.run(main(sys.argv[1:]))
