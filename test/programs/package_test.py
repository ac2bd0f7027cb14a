"""The archive that CPack makes, unpacked away from the checkout and used as a user would."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from program_support import GPT2, environment

SOURCE = Path(__file__).resolve().parents[2]


class PackageTest(unittest.TestCase):
    folder: Path
    package: Path

    @classmethod
    def execute(cls, *command: Any, **variables: str) -> str:
        process = subprocess.run(
            list(map(str, command)),
            cwd=cls.folder,
            env=environment() | variables,
            capture_output=True,
            text=True,
        )
        if process.returncode != 0:
            raise AssertionError(process.stdout + process.stderr)
        return process.stdout

    @classmethod
    def setUpClass(cls) -> None:
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)
        cls.execute("cpack", "--config", GPT2.with_name("CPackConfig.cmake"), "-B", cls.folder / "packed")
        (archive,) = (cls.folder / "packed").glob("infini_train-*.tar.gz")
        cls.execute("tar", "xf", archive)
        cls.package = cls.folder / archive.name.removesuffix(".tar.gz")
        shutil.rmtree(cls.folder / "packed")

    def test_it_names_no_path_of_the_build(self) -> None:
        texts = [file.read_text() for file in self.package.rglob("*.cmake")]
        for text in [*texts, self.execute("readelf", "--dynamic", self.package / "bin/gpt2")]:
            self.assertNotIn(str(SOURCE), text)
            self.assertNotIn(str(GPT2.parent), text)

    def test_a_project_trains_with_its_own_op(self) -> None:
        shutil.copytree(SOURCE / "example/custom_op", self.folder / "project")
        self.execute("cmake", "-S", "project", "-B", "project/build", f"-DCMAKE_PREFIX_PATH={self.package}")
        self.execute("cmake", "--build", "project/build")
        output = self.execute("project/build/custom_op")
        self.assertIn("values and gradients are right", output)
        self.assertLess(float(output.split()[-1]), 0.01)

    def test_gpt2_trains_alike_with_only_avx2(self) -> None:
        command = [self.package / "bin/gpt2", "--model=tiny", "--device=cpu", "--dtype=float32"]
        command += ["--learning_rate=3e-3", "--input", next(self.package.rglob("README.md"))]
        losses = [
            [float(loss) for loss in re.findall(r"train loss (\S+)", self.execute(*command, **variables))]
            for variables in ({}, {"ONEDNN_MAX_CPU_ISA": "AVX2"})
        ]
        self.assertLess(losses[0][-1], losses[0][0] - 0.5)
        self.assertAlmostEqual(losses[0][-1], losses[1][-1], delta=1e-3)

    def compile(self, statement: str) -> str:
        """The compiler's complaints."""
        source = '#include "infini_train/kernels/kernels.h"\n'
        source += f"using namespace infini_train; void F() {{ {statement}; }}"
        compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-fsyntax-only", "-xc++", "-"]
        process = subprocess.run(
            [*compiler, f"-I{self.package}/include"], input=source, capture_output=True, text=True
        )
        return process.stderr if process.returncode != 0 else ""

    def test_an_unmapped_dtype_and_a_wrong_kernel_signature_do_not_compile(self) -> None:
        read = "Tensor().data<{}>()"
        register = "kernels::copy.Register(DeviceType::kCustom, [](const Tensor&, {}) {{}})"
        self.assertEqual(self.compile(f"{read.format('float')}; {register.format('const Tensor&')}"), "")
        self.assertRegex(self.compile(read.format("long double")), "deleted function.*DTypeOf")
        self.assertRegex(self.compile(register.format("int")), "conver")


if __name__ == "__main__":
    unittest.main()
