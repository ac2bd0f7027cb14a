"""The mnist program, on made-up files and on those of dataset-fashion-mnist, where it is installed."""

import gzip
import random
import struct
import subprocess
import unittest
from pathlib import Path

from program_support import GPT2, ProgramTestCase, environment

FASHION = Path("/usr/share/datasets/fashion-mnist")


def idx(shape, values):
    return struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + bytes(values)


def stripes(split, count):
    """Noise, with a bright row that gives the label away."""
    rng = random.Random(split)
    labels = rng.choices(range(10), k=count)
    pixels = [255 if i // 28 == 2 * label else rng.getrandbits(6) for label in labels for i in range(784)]
    return {
        f"{split}-images-idx3-ubyte": idx([count, 28, 28], pixels),
        f"{split}-labels-idx1-ubyte": idx([count], labels),
    }


FILES = stripes("train", 203) | stripes("t10k", 50)


class MnistTest(ProgramTestCase):
    def mnist(self, dataset, *flags):
        command = [GPT2.with_name("mnist"), f"--dataset={dataset}", *flags]
        return subprocess.run(command, capture_output=True, text=True, env=environment())

    def save(self, folder, files):
        return [self.write(f"{folder}/{name}", content) for name, content in files.items()][0].parent

    def results(self, dataset, *flags):
        """The output without its timings."""
        process = self.mnist(dataset, *flags)
        self.assertEqual(process.returncode, 0, process.stderr)
        return [line.rsplit("|", 1)[0] for line in process.stdout.splitlines()]

    def test_both_models_learn(self):
        for model in ["mlp", "cnn"]:
            lines = self.results(self.save("plain", FILES), f"--model={model}", "--bs=8", "--num_epoch=3")
            self.assertEqual(lines[3:], ["test accuracy 1.0000"])

    def test_files_come_under_either_name_plain_or_gzipped(self):
        expected = self.results(self.save("plain", FILES))
        for i, (separator, suffix) in enumerate([(".", ""), ("-", ".gz"), (".", ".gz")]):
            files = {
                name.replace("-idx", f"{separator}idx") + suffix: gzip.compress(data) if suffix else data
                for name, data in FILES.items()
            }
            self.assertEqual(self.results(self.save(i, files)), expected)
        (self.folder / "nested").mkdir()
        for name, data in FILES.items():
            self.write(f"nested/{name}/{name}", data)
        self.assertEqual(self.results(self.folder / "nested"), expected)
        self.assertNotEqual(self.results(self.folder / "plain", "--seed=1"), expected)
        self.assertNotEqual(self.results(self.folder / "plain", "--lr=0.001"), expected)

    def test_bad_files_are_named(self):
        images, labels = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"
        for name, content, cause in [
            (images, FILES[images][:-1], "truncated"),
            (images, FILES[images][:9], "truncated"),
            (images, gzip.compress(FILES[images])[:-30], "truncated or damaged"),
            (images, FILES[images] + b"\0", "more values"),
            (images, b"<html>Not found</html>", "not an IDX file"),
            (images, b"", "not an IDX file"),
            (images, b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
            (images, idx([2**32 - 1] * 3, []), "limit"),
            (images, FILES[labels], "28 by 28"),
            (labels, b"\0\0\x0d" + FILES[labels][3:], "type 0x0d"),
            (labels, idx([49], [0] * 49), "each of 50 images"),
            (labels, idx([50], [26] * 50), "label 26"),
        ]:
            process = self.mnist(self.save("bad", FILES | {name: content}))
            self.assertEqual((process.returncode, process.stdout), (1, ""), cause)
            self.assertIn(name, process.stderr)
            self.assertIn(cause, process.stderr)
        self.assertIn("holds no train-images-idx3-ubyte", self.mnist(self.folder).stderr)

    @unittest.skipUnless(FASHION.exists(), "needs Debian's dataset-fashion-mnist")
    def test_fashion_mnist(self):
        self.assertGreaterEqual(float(self.results(FASHION, "--num_epoch=3")[-1].split()[-1]), 0.85)


if __name__ == "__main__":
    unittest.main()
