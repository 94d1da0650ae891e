"""Uses models as a server would, and checks the answers, the memory and the number of threads.

Threads come and go, the process forks, the model is saved and opened again, sessions are forked,
cut and pickled, and sizes are random. It needs Linux.
"""

import argparse
import os
import pickle
import random
import signal
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

import unified_frontend as uf

WIDTH, MOST_ROWS = 256, 2000
GROWTH = 20  # MB by which the last quarter of a run may exceed the second


def network(weight):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{
            product = MatMul(x, w)
            y = Relu(product)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model.SerializeToString()


DECODER = f"""<ir_version: 10, opset_import: ["": 21]>
    g (float[batch, new, {WIDTH}] x, float[batch, past, {WIDTH}] cache)
        => (float[batch, {WIDTH}] y, float[batch, all, {WIDTH}] longer) <int64[1] axis = {{1}}> {{
        longer = Concat<axis=1>(cache, x)
        y = ReduceSum<keepdims=0>(longer, axis)
    }}"""


class Server:
    """A server with two versions of a model. Small integers keep their matmuls exact."""

    def __init__(self, folder):
        generator = np.random.default_rng(0)
        self.x, *self.weights = (
            generator.integers(-3, 4, (rows, WIDTH)).astype("float32")
            for rows in (MOST_ROWS, WIDTH, WIDTH)
        )
        self.answers = [np.maximum(self.x @ weight, 0) for weight in self.weights]
        self.path = Path(folder, "model.so")
        decoder = onnx.parser.parse_model(DECODER)
        self.decoder = uf.compile(decoder, carry={"cache": "longer"}, threads=2)
        self.shared = self.decoder.session()
        self.reload()

    def reload(self):
        """All but the first two builds come from the cache."""
        version = random.randrange(2)
        uf.compile(network(self.weights[version]), threads=2).save(self.path)
        self.current = uf.Model.open(self.path, threads=random.choice([1, 2, 3])), version

    def is_right(self, rows):
        model, version = self.current
        return np.array_equal(model(self.x[:rows])[0], self.answers[version][:rows])

    def converses_rightly(self, steps):
        """Change a session at random, beside the cache that it should have."""
        chat, cache = self.decoder.session(), np.zeros((2, 0, WIDTH), "float32")
        for _ in range(steps % 16):
            new = self.x[random.choices(range(MOST_ROWS), k=len(cache) * random.randint(1, 200))]
            new = new.reshape(len(cache), -1, WIDTH)
            cache = np.concatenate([cache, new], 1)
            if not np.array_equal(chat(new)[0], cache.sum(1)):
                return False
            match random.choice(["fork", "truncate", "select", "pickle"]):
                case "fork":
                    chat = chat.fork()
                case "truncate":
                    chat.truncate(length := random.randint(0, cache.shape[1]))
                    cache = cache[:, :length]
                case "select":
                    chat.select(rows := random.choices(range(len(cache)), k=random.randint(1, 4)))
                    cache = cache[rows]
                case "pickle":
                    chat = pickle.loads(pickle.dumps(chat))
        return True

    def shares_rightly(self, rows):
        """Threads append ones to one session, so each sum is the same in every column."""
        (y,) = self.shared(np.ones((1, rows, WIDTH), "float32"))
        return y.min() == y.max() >= rows

    def is_right_in_child(self, rows):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(not (self.is_right(rows) and self.shares_rightly(rows)))
        return os.waitpid(child, 0)[1] == 0

    def serve(self):
        """One round, and whether each of its answers was right."""
        sizes = [random.randint(0, MOST_ROWS) for _ in range(6)]
        with ThreadPoolExecutor(random.randint(1, 4)) as threads:
            uses = (self.shares_rightly, self.is_right, self.converses_rightly)
            running = [threads.submit(use, size) for size in sizes for use in uses]
            in_child = self.is_right_in_child(sizes[0])
            self.reload()
        self.shared.reset()
        return [*(each.result() for each in running), self.is_right(MOST_ROWS), in_child]


def usage():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6, len(os.listdir("/proc/self/task"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        server, results, samples = Server(folder), [], []
        end = time.monotonic() + seconds
        while time.monotonic() < end or len(samples) < 4:
            results += server.serve()
            samples.append(usage())
            time.sleep(0.5)
    quarter = len(samples) // 4
    early, late = (
        [*map(statistics.median, zip(*part, strict=True))]
        for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    )
    print(
        f"{len(samples)} reloads and forks, {len(results)} calls, {results.count(False)} wrong; "
        f"{early[0]:.0f} then {late[0]:.0f} MB; {early[1]:.0f} then {late[1]:.0f} threads"
    )
    return not all(results) or late[0] > early[0] + GROWTH or late[1] > early[1] + 2


if __name__ == "__main__":
    sys.exit(main())
